find_package(fmt REQUIRED)
kiln_library(base HOT LINKS fmt::fmt Threads::Threads)
