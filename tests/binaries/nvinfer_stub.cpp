// Only for the linker to see, in the place of NVIDIA's library.

extern "C" __attribute__((visibility("default"))) void* getPluginRegistry() { return nullptr; }
