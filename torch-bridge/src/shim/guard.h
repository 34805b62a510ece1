// What tch does not expose. But for graphs, the shim needs no CUDA header, because it reaches the
// GPU only through c10's device-neutral interfaces. No exception leaves it.

#pragma once

#include <c10/util/Exception.h>

#include <cstdint>
#include <string>

namespace cuscratch {

// The same as in mod.rs.
enum Status : int32_t { OK, OUT_OF_MEMORY, FAILED };

inline thread_local std::string last_error;

template <class Call>
Status guarded(Call call) noexcept {
    try {
        call();
        return OK;
    } catch (const c10::OutOfMemoryError&) {
        return OUT_OF_MEMORY;
    } catch (const std::bad_alloc&) {
        return OUT_OF_MEMORY;
    } catch (const c10::Error& error) {
        last_error = error.what_without_backtrace();
    } catch (const std::exception& error) {
        last_error = error.what();
    } catch (...) {
        last_error = "an unknown C++ exception";
    }
    return FAILED;
}

}  // namespace cuscratch
