kiln_library(plugins LINKS kiln_binary kiln_network kiln_cuda)
