add_executable(encoder_benchmark EXCLUDE_FROM_ALL encoder_benchmark.cpp)
target_link_libraries(encoder_benchmark PRIVATE quantscope_allocator quantscope_kernels)

add_executable(gpu_benchmark EXCLUDE_FROM_ALL gpu_benchmark.cpp)
target_link_libraries(gpu_benchmark PRIVATE quantscope_kernels)

add_executable(window_benchmark EXCLUDE_FROM_ALL window_benchmark.cpp)
target_link_libraries(window_benchmark PRIVATE quantscope_allocator test_support)

find_package(dnnl CONFIG QUIET)
if(dnnl_FOUND)
    add_executable(kernel_benchmark EXCLUDE_FROM_ALL kernel_benchmark.cpp onednn_peer.cpp workloads.cpp)
    target_link_libraries(kernel_benchmark PRIVATE quantscope_allocator quantscope_core DNNL::dnnl)
endif()
