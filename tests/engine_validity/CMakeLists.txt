kiln_test(engine_validity LINKS kiln_api kiln_emulator)
