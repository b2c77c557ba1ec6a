# Joins the page's sources and dagre into page.inc, one string literal. Included, it sets up that
# step; run as a script, it is the step.

set(scripts format.js model.js layout.js graph.js strips.js list.js details.js main.js)

if(CMAKE_SCRIPT_MODE_FILE)
  set(page "")
  if(DAGRE)
    file(READ ${DAGRE} dagre)
    file(READ ${CMAKE_CURRENT_LIST_DIR}/page.css style)
    foreach(name ${scripts})
      file(READ ${CMAKE_CURRENT_LIST_DIR}/${name} text)
      string(APPEND script "${text}\n")
    endforeach()
    file(READ ${CMAKE_CURRENT_LIST_DIR}/page.html page)
    string(CONFIGURE "${page}" page @ONLY)
  endif()
  file(WRITE ${OUTPUT} "R\"kiln_page(${page})kiln_page\"\n")
  return()
endif()

find_file(KILN_DAGRE dagre.min.js PATHS /usr/share/nodejs/dagre/dist /usr/lib/nodejs/dagre/dist
          DOC "dagre 0.8, bundled with its dependencies")
set(dagre "")
if(KILN_DAGRE)
  set(dagre ${KILN_DAGRE})
else()
  message(WARNING "dagre was not found, so `kiln inspect --html` will refuse. "
                  "Install node-dagre-layout, or set KILN_DAGRE.")
endif()

list(TRANSFORM scripts PREPEND page/)
add_custom_command(
  OUTPUT page.inc
  COMMAND ${CMAKE_COMMAND} -DDAGRE=${dagre} -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/page.inc -P
          ${CMAKE_CURRENT_LIST_FILE}
  DEPENDS ${CMAKE_CURRENT_LIST_FILE} page/page.html page/page.css ${scripts} ${dagre}
  VERBATIM)
target_sources(kiln PRIVATE page.inc)
target_include_directories(kiln PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
