# llama-cpp-python forces llama.cpp's common library on in CMake's cache, and never loads it.
# A plain variable, set through CMAKE_PROJECT_llama_cpp_INCLUDE, hides the cached one.
set(LLAMA_BUILD_COMMON OFF)
set(LLAVA_BUILD OFF)
