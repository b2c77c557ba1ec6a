# Writes OUTPUT, the C++ source that defines FUNCTION, which lists every .cuh file in FOLDER.

file(GLOB names RELATIVE ${FOLDER} ${FOLDER}/*.cuh)
set(rows "")
foreach(name ${names})
  file(READ ${FOLDER}/${name} text)
  string(APPEND rows "      {\"${name}\", R\"kiln_cuh(${text})kiln_cuh\"},\n")
endforeach()

file(WRITE ${OUTPUT} "#include \"${DECLARATION}\"

std::span<const tk::cuda::KernelHeader> ${FUNCTION}() {
  static const tk::cuda::KernelHeader headers[] = {
${rows}  };
  return headers;
}
")
