# The program finds the sample at ../share/quantscope from its own folder.
foreach(name fashion.onnx fashion.npz fashion_labels.csv README.md)
    configure_file(sample/${name} ${PROJECT_BINARY_DIR}/share/quantscope/${name} COPYONLY)
endforeach()
