// Runs models in stock ONNX Runtime, with none of our kernels. Under Valgrind, that takes the AVX2 path on any x86.
// usage: stock_runtime [MODEL DATA.npz OUT.npz]...

#include <cstdio>

#include "core/data/array_source.h"
#include "core/data/npy.h"
#include "core/model/onnx_file.h"
#include "core/runtime/session.h"

using namespace quantscope;

int main(int argc, char** argv) try {
    for (int i = 1; i + 2 < argc; i += 3) {
        const Model model = loadModel(argv[i]);
        const Dataset data(openArraySource(argv[i + 1], model.graph.inputs));
        const Session session(model, Optimisation::Stock);
        NpzWriter writer;
        for (size_t index = 0; index < data.size(); ++index) {
            const std::vector<Tensor> outputs = session.run(data.read(index));
            for (size_t k = 0; k < outputs.size(); ++k) writer.append(model.graph.outputs[k].name, outputs[k]);
        }
        writer.save(argv[i + 2]);
    }
    return 0;
} catch (const std::exception& error) {
    (void)std::fputs(error.what(), stderr);
    return 1;
}
