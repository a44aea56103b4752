#pragma once

#include <string>
#include <vector>

#include "core/data/samples.h"

namespace quantscope {

/// How pixels, which start as 0 to 255, become a model's input. What is left empty comes from the preset.
struct ImageOptions {
    std::string preset;
    std::vector<float> mean; ///< in the model's channel order
    std::vector<float> deviation;
    bool bgr = false;
    std::string resize; ///< one of resizeModes()
    std::string size;   ///< "WxH", for a model that does not state it

    bool operator==(const ImageOptions&) const = default;
};

struct ImagePreset {
    std::string description;
    ImageOptions options;
};
const std::vector<ImagePreset>& imagePresets();
const std::vector<std::string>& resizeModes();

bool isImageFile(const Path& file);

/// Samples from an image, or from the images under a folder. Size and layout are the model's.
std::shared_ptr<const SampleSource> openImageSource(const Path& path, const std::vector<Value>& inputs,
                                                    const ImageOptions& options);

} // namespace quantscope
