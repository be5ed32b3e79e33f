# grapnel::grapnel is the whole library. grapnel::grapnel_cost has no oneDNN, oneTBB or CUDA.
get_filename_component(_grapnel_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
foreach(_grapnel_name grapnel grapnel_cost)
  if(NOT TARGET grapnel::${_grapnel_name})
    add_library(grapnel::${_grapnel_name} SHARED IMPORTED)
    set_target_properties(grapnel::${_grapnel_name} PROPERTIES
      IMPORTED_LOCATION "${_grapnel_prefix}/lib/lib${_grapnel_name}.so.2"
      IMPORTED_SONAME "lib${_grapnel_name}.so.2"
      INTERFACE_INCLUDE_DIRECTORIES "${_grapnel_prefix}/include")
    if(CMAKE_CXX_COMPILER_LOADED)
      set_target_properties(grapnel::${_grapnel_name} PROPERTIES INTERFACE_COMPILE_FEATURES cxx_std_17)
    endif()
  endif()
endforeach()
unset(_grapnel_prefix)
