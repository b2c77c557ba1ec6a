# Writes OUTPUT, the C++ source that defines kernel_headers() from every .cuh file in FOLDER.

file(GLOB names RELATIVE ${FOLDER} ${FOLDER}/*.cuh)
set(rows "")
foreach(name ${names})
  file(READ ${FOLDER}/${name} text)
  string(APPEND rows "      {\"${name}\", R\"kiln_cuh(${text})kiln_cuh\"},\n")
endforeach()

file(WRITE ${OUTPUT} "#include \"cuda/driver/compiler.h\"

std::span<const tk::cuda::KernelHeader> tk::cuda::kernel_headers() {
  static constexpr KernelHeader headers[] = {
${rows}  };
  return headers;
}
")
