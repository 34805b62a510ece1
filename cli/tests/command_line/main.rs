//! The binary, run as a user would.

mod commands;
mod failures;
mod files;
mod outputs;
mod remesh;
mod scans;
mod surfaces;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::{env, fs};

use npyz::{AutoSerialize, NpyFile, Order, WriteOptions, WriterBuilder};
use rstest::rstest;
use serde_json::{Value, json};
use tempfile::TempDir;

/// An L of two legs, 2 wide and 6 long, which a fan from its first corner would overdraw.
const CONCAVE: &str =
    "v 6 0 0\nv 6 2 0\nv 2 2 0\nv 2 6 0\nv 0 6 0\nv 0 0 0\nv 9 9 9\nf 1/1 2/1 3/1 \\\n -4 -3 -2\n";

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn write_npy<T: AutoSerialize + Copy>(
        &self,
        name: &str,
        order: Order,
        shape: &[u64],
        values: &[T],
    ) {
        let file = fs::File::create(self.path(name)).unwrap();
        let options = WriteOptions::new().default_dtype().order(order).shape(shape);
        let mut writer = options.writer(file).begin_nd().unwrap();
        writer.extend(values.iter().copied()).unwrap();
        writer.finish().unwrap();
    }

    fn read_npy<T: npyz::Deserialize>(&self, name: &str) -> (Vec<u64>, Vec<T>) {
        let file = NpyFile::new(fs::File::open(self.path(name)).unwrap()).unwrap();
        (file.shape().to_vec(), file.into_vec().unwrap())
    }

    /// `CUSCRATCH_BIN` names the binary where this test has been copied to another machine.
    fn command(&self, line: &str) -> Command {
        let built = env!("CARGO_BIN_EXE_cuscratch");
        let mut command = Command::new(env::var_os("CUSCRATCH_BIN").unwrap_or(built.into()));
        command.args(line.split(' ')).current_dir(&self.0);
        command
    }

    fn json(&self, line: &str) -> Value {
        self.json_and_warnings(line).0
    }

    fn json_and_warnings(&self, line: &str) -> (Value, String) {
        let Output { status, stdout, stderr } = self.command(line).arg("--json").output().unwrap();
        assert!(status.success(), "{line}: {}", String::from_utf8_lossy(&stderr));
        (serde_json::from_slice(&stdout).unwrap(), String::from_utf8(stderr).unwrap())
    }

    /// The command, after the shell has run `setup`.
    fn command_after(&self, setup: &str, line: &str) -> Command {
        let (plain, mut command) = (self.command(line), Command::new("sh"));
        command.args(["-c", &format!(r#"{setup} && exec "$@""#), "sh"]).arg(plain.get_program());
        command.args(plain.get_args()).current_dir(&self.0);
        command
    }

    /// Every file and folder under it, with the files' bytes.
    fn contents(&self) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        let (mut contents, mut pending) = (BTreeMap::new(), vec![self.0.path().to_owned()]);
        while let Some(path) = pending.pop() {
            pending.extend(fs::read_dir(&path).into_iter().flatten().map(|it| it.unwrap().path()));
            contents.insert(path.clone(), fs::read(path).ok());
        }
        contents
    }

    #[track_caller]
    fn assert_fails(&self, line: &str, message: &str) {
        self.assert_command_fails(self.command(line), message);
    }

    /// With one line, and with no file changed.
    #[track_caller]
    fn assert_command_fails(&self, mut command: Command, message: &str) {
        let before = self.contents();
        let Output { status, stdout, stderr } = command.output().unwrap();
        let said = format!("{command:?}: {}", String::from_utf8(stderr).unwrap());
        assert!(matches!(status.code(), Some(1 | 2)) && stdout.is_empty(), "{said}");
        assert!(
            said.lines().count() == 1
                && said.rsplit("cuscratch: ").next().unwrap().contains(message),
            "{said}"
        );
        assert!(self.contents() == before, "{said}");
    }
}
