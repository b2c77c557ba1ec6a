// Has cuBLAS's name, and counts its handles.

namespace {
int live = 0;
}

#pragma GCC visibility push(default)
extern "C" {
int live_handles() { return live; }
int cublasCreate_v2(void** handle) { return *handle = &++live, 0; }
int cublasDestroy_v2(void* /*handle*/) { return --live, 0; }
}
#pragma GCC visibility pop
