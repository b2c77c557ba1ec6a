kiln_test(cuda_driver LINKS kiln_emulator kiln_eval)
