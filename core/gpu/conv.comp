// Integer convolution as a tiled matrix product, with channels last. Inputs are handled as unsigned and weights as
// signed, four to a word, in the order in which the target sums them.
#version 450
#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_spirv_intrinsics : require

layout(local_size_x_id = 0, local_size_y_id = 1) in;
layout(constant_id = 2) const int PIXELS = 1;  // for each thread
layout(constant_id = 3) const int FILTERS = 1; // likewise
layout(constant_id = 4) const bool WORD_INPUT = false;  // a quad of places is one word of the input
layout(constant_id = 5) const bool WORD_OUTPUT = false; // four filters' codes are one word of the output
layout(constant_id = 6) const bool HAS_RISKY_PAIRS = false;
layout(constant_id = 7) const bool HAS_ZERO_POINTS = false;

const int QUADS = 8; // staged at a time
const int ACROSS = int(gl_WorkGroupSize.x);
const int DOWN = int(gl_WorkGroupSize.y);
const int TILE_PIXELS = ACROSS * PIXELS;
const int TILE_FILTERS = DOWN * FILTERS;

struct Axis {
    int inputs, outputs, stride, padBefore;
};

struct Channel {
    int offset; // the bias, less what the input's zero point adds
    int zeroPoint;
    int multiplier, firstShift, secondShift;
    uint countLow, countHigh;
};

// For each block of filters: [quad][filter] weights, then [quad][thread row] masks of the filters with a risky pair.
layout(binding = 0) readonly buffer Weights { uint weights[]; };
layout(binding = 1) readonly buffer Input { uint codes[]; };
layout(binding = 2) buffer Output { uint results[]; };
layout(binding = 3) buffer Channels { Channel channels[]; };
// For each place: its offset along each axis, and its channel in the group, or -1 for a gap.
layout(binding = 4) readonly buffer Places { ivec4 places[]; };

layout(push_constant) uniform Problem {
    Axis axes[3];
    int pixels, quads, inChannels, outChannels, groupChannels, groupFilters, groupBlocks;
    int firstTile, firstBlock, firstStoredBlock;
    uint flip, padding; // in all four bytes
    int clamps, form, zeroPoint, lowest;
};

#include "core/gpu/requantize.glsl"

#ifdef DOT_IS_packed
// OpSUDot, with DotProductInput4x8BitPacked and DotProduct.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4452)
int signedByUnsigned(uint w, uint x, spirv_literal int packing);

int dot4(uint w, uint x) {
    return signedByUnsigned(w, x, 0);
}
#else
int dot4(uint w, uint x) {
    int sum = 0;
    [[unroll]] for (int bit = 0; bit < 32; bit += 8) sum += bitfieldExtract(int(w), bit, 8) * int(bitfieldExtract(x, bit, 8));
    return sum;
}
#endif

shared ivec4 origins[TILE_PIXELS]; // of each pixel's window, and its image, or -1 past the last pixel
shared uint stagedCodes[QUADS * (TILE_PIXELS + 1)]; // the odd length spreads a pixel's quads over the banks
shared uint stagedWeights[QUADS * TILE_FILTERS];

ivec4 originOf(int pixel) {
    ivec4 origin = ivec4(0, 0, 0, -1);
    if (pixel >= pixels) return origin;
    [[unroll]] for (int i = 2; i >= 0; --i) {
        origin[i] = pixel % axes[i].outputs * axes[i].stride - axes[i].padBefore;
        pixel /= axes[i].outputs;
    }
    origin.w = pixel;
    return origin;
}

// The word of the input that starts with this place's code.
uint read(ivec4 origin, ivec4 place, int group) {
    if (origin.w < 0 || place.w < 0) return 0;
    const ivec3 at = origin.xyz + place.xyz;
    const ivec3 size = ivec3(axes[0].inputs, axes[1].inputs, axes[2].inputs);
    if (any(greaterThanEqual(uvec3(at), uvec3(size)))) return padding;
    const int index = (((origin.w * size.x + at.x) * size.y + at.y) * size.z + at.z) * inChannels + group * groupChannels + place.w;
    return (codes[index >> 2] ^ flip) >> (index & 3) * 8;
}

uint readQuad(ivec4 origin, int quad, int group) {
    if (quad >= quads) return 0;
    if (WORD_INPUT) return read(origin, places[4 * quad], group);
    uint word = 0;
    [[unroll]] for (int i = 0; i < 4; ++i) word |= (read(origin, places[4 * quad + i], group) & 0xFF) << 8 * i;
    return word;
}

void count(int channel, uint saturated) {
    if (saturated > 0 && atomicAdd(channels[channel].countLow, saturated) > ~saturated)
        atomicAdd(channels[channel].countHigh, 1);
}

void main() {
    const int column = int(gl_LocalInvocationID.x);
    const int row = int(gl_LocalInvocationID.y);
    const int thread = int(gl_LocalInvocationIndex);
    const int firstPixel = (firstTile + int(gl_WorkGroupID.x)) * TILE_PIXELS;
    const int block = firstBlock + int(gl_WorkGroupID.y);
    const int group = block / groupBlocks;
    const int stored = (block - firstStoredBlock) * quads * (TILE_FILTERS + DOWN);
    for (int i = thread; i < TILE_PIXELS; i += ACROSS * DOWN) origins[i] = originOf(firstPixel + i);

    int sums[PIXELS * FILTERS];
    int inputSums[PIXELS];
    uint saturated[FILTERS];
    [[unroll]] for (int i = 0; i < PIXELS * FILTERS; ++i) sums[i] = 0;
    [[unroll]] for (int p = 0; p < PIXELS; ++p) inputSums[p] = 0;
    [[unroll]] for (int f = 0; f < FILTERS; ++f) saturated[f] = 0;

    for (int start = 0; start < quads; start += QUADS) {
        const int length = min(QUADS, quads - start);
        barrier();
        for (int i = thread; i < QUADS * TILE_PIXELS; i += ACROSS * DOWN)
            stagedCodes[i % QUADS * (TILE_PIXELS + 1) + i / QUADS] = readQuad(origins[i / QUADS], start + i % QUADS, group);
        for (int i = thread; i < length * TILE_FILTERS; i += ACROSS * DOWN)
            stagedWeights[i] = weights[stored + start * TILE_FILTERS + i];
        barrier();

        for (int quad = 0; quad < length; ++quad) {
            const uint risky = HAS_RISKY_PAIRS ? weights[stored + quads * TILE_FILTERS + (start + quad) * DOWN + row] : 0;
            uint x[PIXELS];
            [[unroll]] for (int p = 0; p < PIXELS; ++p) {
                x[p] = stagedCodes[quad * (TILE_PIXELS + 1) + p * ACROSS + column];
                if (HAS_ZERO_POINTS) inputSums[p] += dot4(0x01010101, x[p]);
            }
            [[unroll]] for (int f = 0; f < FILTERS; ++f) {
                const uint w = stagedWeights[quad * TILE_FILTERS + row * FILTERS + f];
                [[unroll]] for (int p = 0; p < PIXELS; ++p) sums[p * FILTERS + f] += dot4(w, x[p]);
                // Few pairs can clamp, so the sums are taken exactly and then corrected.
                if ((risky >> f & 1) == 0) continue;
                [[unroll]] for (int p = 0; p < PIXELS; ++p) {
                    const ivec2 pairs = ivec2(dot4(w & 0xFFFF, x[p]), dot4(w & 0xFFFF0000, x[p]));
                    const ivec2 lost = pairs - clamp(pairs, -32768, 32767);
                    saturated[f] += uint(lost.x != 0) + uint(lost.y != 0);
                    sums[p * FILTERS + f] -= clamps * (lost.x + lost.y);
                }
            }
        }
    }

    const int firstFilter = block % groupBlocks * TILE_FILTERS + row * FILTERS;
    uint words[PIXELS];
    [[unroll]] for (int f = 0; f < FILTERS; ++f) {
        if (firstFilter + f >= groupFilters) break;
        const int channel = group * groupFilters + firstFilter + f;
        const Channel own = channels[channel];
        count(channel, saturated[f]);
        [[unroll]] for (int p = 0; p < PIXELS; ++p) {
            const int pixel = firstPixel + p * ACROSS + column;
            if (pixel >= pixels) break;
            const int at = pixel * outChannels + channel;
            const int sum = sums[p * FILTERS + f] + own.offset - own.zeroPoint * inputSums[p];
            if (form == SUMS) {
                results[at] = uint(sum);
                continue;
            }
            const int scaled = form == FLOAT ? timesFloat(sum, own.multiplier)
                                             : timesFixed(sum, own.multiplier, own.firstShift, own.secondShift);
            const uint code = (uint(clamp(scaled + zeroPoint, lowest, lowest + 255)) & 0xFF) << (at & 3) * 8;
            words[p] = WORD_OUTPUT && f % 4 > 0 ? words[p] | code : code;
            if (!WORD_OUTPUT) atomicOr(results[at >> 2], code);
            else if (f % 4 == 3) results[at >> 2] = words[p];
        }
    }
}
