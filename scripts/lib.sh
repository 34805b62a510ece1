# Shared by the scripts in this folder.

# cached_venv NAME PACKAGE...: prints the folder of a venv that holds the packages, made on first use.
cached_venv() {
    local venv=${XDG_CACHE_HOME:-$HOME/.cache}/cuscratch/$1
    shift
    mkdir -p "$venv"
    (
        flock 9
        if [ "$(cat "$venv/installed" 2>/dev/null)" != "$*" ]; then
            echo "installing $* into $venv"
            python3 -m venv "$venv" && "$venv/bin/pip" install --quiet --no-compile "$@" &&
                echo "$*" >"$venv/installed"
        fi
    ) 9>"$venv/lock" >&2 && echo "$venv"
}

# pytorch_for TCH: prints the release of PyTorch that this release of tch binds.
pytorch_for() {
    case $1 in
    0.24.*) echo 2.11.0 ;;
    0.26.*) echo 2.13.0 ;;
    0.27.*) echo 2.15.0 ;;
    0.28.*) echo 2.16.0 ;;
    *) echo "no PyTorch is known for tch $1" >&2 && return 1 ;;
    esac
}
