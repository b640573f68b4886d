# Shortens CI's build. The kernels, the tokenizer and the sampler are optimised lightly. The rest of libllama,
# which is mostly the descriptions of some two hundred architectures, is not optimised at all.
include(${CMAKE_CURRENT_LIST_DIR}/../../../config/llama-build.cmake)

function(optimise_only_what_runs_often)
    target_compile_options(ggml-base PRIVATE $<IF:$<COMPILE_LANGUAGE:C>,-O1,-O0>)
    target_compile_options(ggml-cpu PRIVATE -O1)
    target_compile_options(llama PRIVATE -O0)
    get_target_property(folder llama SOURCE_DIR)
    target_precompile_headers(llama PRIVATE ${folder}/llama-model.h)
    set(names llama-grammar llama-sampler llama-vocab unicode)
    list(TRANSFORM names REPLACE ".+" "${folder}/\\0.cpp")
    set_source_files_properties(
        ${names} TARGET_DIRECTORY llama PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON
    )
endfunction()
cmake_language(DEFER CALL optimise_only_what_runs_often)
