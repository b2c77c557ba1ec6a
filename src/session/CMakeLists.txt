kiln_library(session LINKS kiln_plugins kiln_analysis kiln_cpu Threads::Threads)
