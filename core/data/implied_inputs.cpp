#include "core/data/implied_inputs.h"

#include <algorithm>

namespace quantscope {
namespace {

bool isCache(const Value& input) {
    return input.name.starts_with("past") && input.shape && std::ranges::count(*input.shape, -1) > 0;
}

/// The last free axis is the past length; any before it is the batch.
Tensor emptyCache(const Value& input, int64_t batch) {
    Shape shape = input.shape.value_or(Shape{-1});
    *std::ranges::find(shape.rbegin(), shape.rend(), -1) = 0;
    std::ranges::replace(shape, -1, batch);
    return {input.type, shape};
}

Tensor implied(const Value& input, const Shape& tokens) {
    if (isCache(input)) return emptyCache(input, tokens[0]);
    const Shape shape = input.name == "use_cache_branch" ? Shape{1} : tokens;
    std::vector<int64_t> values(elementCount(shape), input.name == "attention_mask" ? 1 : 0);
    for (int64_t i = 0; input.name == "position_ids" && i < std::ssize(values); ++i) values[i] = i % shape.back();
    return Tensor::of(DataType::Int64, shape, values).convertedTo(input.type);
}

} // namespace

bool isImplied(const Value& input) {
    return input.name == "attention_mask" || input.name == "token_type_ids" || input.name == "position_ids" ||
           input.name == "use_cache_branch" || isCache(input);
}

Sample completeSample(const std::vector<Value>& inputs, const std::map<std::string, Tensor>& given) {
    const auto tokens = given.find("input_ids");
    Sample sample;
    for (const Value& input : inputs) {
        if (const auto found = given.find(input.name); found != given.end()) {
            sample.push_back(found->second);
        } else if (isImplied(input) && tokens != given.end() && !tokens->second.shape().empty()) {
            sample.push_back(implied(input, tokens->second.shape()));
        } else {
            throw std::runtime_error("expected data for the input '" + input.name + "', found none");
        }
    }
    return sample;
}

} // namespace quantscope
