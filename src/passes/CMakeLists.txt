kiln_library(passes LINKS kiln_eval)
# A fused multiply-add on some processors would make their engines differ.
set_source_files_properties(fit_blocks.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
                            COMPILE_OPTIONS "-O2;-ffp-contract=off")
