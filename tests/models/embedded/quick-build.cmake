# Shortens CI's build. The kernels, the tokenizer and the sampler are optimised as usual. The rest of libllama,
# which is mostly the descriptions of some two hundred architectures, is not.
include(${CMAKE_CURRENT_LIST_DIR}/../../../config/llama-build.cmake)

function(optimise_only_what_runs_often)
    target_compile_options(llama PRIVATE -O0)
    get_target_property(folder llama SOURCE_DIR)
    set(names llama-grammar llama-kv-cache llama-sampler llama-vocab unicode)
    list(TRANSFORM names REPLACE ".+" "${folder}/\\0.cpp")
    set_source_files_properties(${names} TARGET_DIRECTORY llama PROPERTIES COMPILE_OPTIONS -O2)
endfunction()
cmake_language(DEFER CALL optimise_only_what_runs_often)
