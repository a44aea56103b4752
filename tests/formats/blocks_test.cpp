#include "core/kernels/blocks.h"

#include "core/kernels/instruction_sets.h"
#include "core/kernels/nibbles.h"
#include "tests/support/support.h"

using namespace quantscope;
using namespace quantscope::test;

namespace {

/// Tries every code. Of two equally near, NF4 takes the lower and the others the even one.
int nearestCode(const Element& element, float value) {
    if (element == elements::nf4)
        return static_cast<int>(
            std::ranges::count_if(nf4Thresholds, [&](float threshold) { return threshold < value; }));
    const std::vector<float> values = element.values();
    const double wanted = std::clamp(value, element.lowest(), element.largest);
    std::tuple best{HUGE_VAL, 0, 0};
    for (int code = 0; code < std::ssize(values); ++code) {
        const bool keepsSign =
            element.kind == Element::Kind::Integer || std::signbit(values[code]) == std::signbit(value);
        if (keepsSign && std::isfinite(values[code]))
            best = std::min(best, {std::abs(values[code] - wanted), code % 2, code});
    }
    return std::get<2>(best);
}

/// One block, by the definitions of the formats.
std::vector<float> roundTrip(std::span<const float> block, const BlockSpec& spec, float tensorAmax) {
    const Element& element = spec.format->element;
    const float low = std::min(std::ranges::min(block), 0.0F);
    const float high = std::max(std::ranges::max(block), 0.0F);
    const float amax = std::max(-low, high);
    float scale = amax / element.largest;
    float zero = 0;
    if (spec.format->scaling == Scaling::Asymmetric) {
        scale = (high - low) / element.largest;
        zero = std::nearbyint(-low / scale);
    } else if (spec.format->scaling == Scaling::E8m0) {
        scale = spec.rule == E8m0Rule::Ocp
                    ? std::ldexp(1.0F, std::ilogb(amax) - std::ilogb(element.largest))
                    : static_cast<float>(std::exp2(std::ceil(std::log2(double{amax} / element.largest))));
    } else if (spec.format->scaling == Scaling::TwoLevel) {
        const float global = tensorAmax / 6 / 448;
        scale = elements::e4m3.values()[std::max(nearestCode(elements::e4m3, amax / 6 / global), 1)] * global;
    }
    std::vector<float> result;
    for (const float value : block) {
        const float scaled = element == elements::nf4 ? value * (1 / scale) : value / scale;
        result.push_back(
            (element.values()[nearestCode(
                 element, element.kind == Element::Kind::Integer ? std::nearbyint(scaled) + zero : scaled)] -
             zero) *
            scale);
    }
    return result;
}

} // namespace

class BlocksTest : public QObject {
    Q_OBJECT

private slots:
    void smallFloatsHaveTheirKnownValues() {
        QCOMPARE(elements::e2m1.values(),
                 (std::vector<float>{0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6}));
        const std::vector<float> e4m3 = elements::e4m3.values();
        const std::vector<float> e5m2 = elements::e5m2.values();
        QCOMPARE(std::tuple(e4m3[1], e4m3[8], e4m3[56], e4m3[0x7E]), std::tuple(0x1p-9F, 0x1p-6F, 1.0F, 448.0F));
        QCOMPARE(std::tuple(e5m2[1], e5m2[60], e5m2[0x7B], e5m2[0x7C]),
                 std::tuple(0x1p-16F, 1.0F, 57344.0F, HUGE_VALF));
        QVERIFY(std::isnan(e4m3[encode(floats({1}, {NAN}), elements::e4m3).values<uint8_t>()[0]]));
    }

    void everyCodeMidpointAndNeighbourRoundsRight() {
        for (const Element& element : {elements::int8, elements::uint8, elements::int4, elements::uint4, elements::nf4,
                                       elements::e4m3, elements::e5m2, elements::e2m1}) {
            std::vector<float> levels = element.values();
            std::erase_if(levels, [](float value) { return !std::isfinite(value); });
            std::ranges::sort(levels);
            std::vector<float> points(nf4Thresholds.begin(), nf4Thresholds.end());
            points.insert(points.end(), {1e30F, -1e30F, HUGE_VALF, -HUGE_VALF, levels.back()});
            for (size_t i = 1; i < levels.size(); ++i)
                points.insert(points.end(), {levels[i - 1], (levels[i - 1] + levels[i]) / 2});
            std::vector<float> values;
            std::vector<int32_t> expected;
            for (const float point : points)
                values.insert(values.end(),
                              {std::nextafter(point, -HUGE_VALF), point, std::nextafter(point, HUGE_VALF)});
            std::ranges::transform(values, std::back_inserter(expected),
                                   [&](float value) { return nearestCode(element, value); });
            forEachInstructionSet([&](const std::string& name) {
                QVERIFY2(encode(floats({std::ssize(values)}, values), element).toVector<int32_t>() == expected,
                         (describe(element.type) + " on " + name).c_str());
            });
        }
    }

    void blocksFollowTheirDefinitions() {
        Random random;
        for (int round = 0; round < 100; ++round) {
            const BlockSpec spec{&blockFormats[round % blockFormats.size()],
                                 std::array{0, 3, 16, 32, 50}[random.between(0, 4)],
                                 static_cast<E8m0Rule>(random.between(0, 1))};
            const int64_t length = round < 90 ? random.between(1, 100) : 1100;
            const Tensor rows = random.normal({2, length}, std::exp2(static_cast<float>(random.between(-20, 20))));
            const std::span<const float> values = rows.values<const float>();
            const float amax = std::max(-std::ranges::min(values), std::ranges::max(values));
            std::vector<float> expected;
            for (int64_t at = 0; at < std::ssize(values); at = std::ssize(expected)) {
                std::ranges::copy(roundTrip(values.subspan(at, std::min(spec.blockSize > 0 ? spec.blockSize : length,
                                                                        length - at % length)),
                                            spec, amax),
                                  std::back_inserter(expected));
            }
            forEachInstructionSet([&](const std::string& name) {
                QVERIFY2(dequantizeBlocks(quantizeBlocks(rows, spec)).toVector<float>() == expected,
                         qPrintable(QString("round %1 on %2").arg(round).arg(name.c_str())));
            });
        }
    }

    void zerosStayZeroAndNonFiniteValuesAreRefused() {
        for (const BlockFormat& format : blockFormats) {
            const BlockTensor zeros = quantizeBlocks(floats({1, 3}, {0, 0, 0}), {&format});
            QCOMPARE(dequantizeBlocks(zeros).toVector<float>(), std::vector<float>(3, 0));
            QVERIFY(zeros.scales.values<float>()[0] > 0);
            for (const float bad : {NAN, -HUGE_VALF})
                VERIFY_CONTAINS(failureOf([&] { quantizeBlocks(floats({1, 3}, {1, bad, 2}), {&format}); }),
                                "NaN or infinite");
        }
    }

    void nibblesPackInBothOrders() {
        Random random;
        for (int64_t count = 0; count < 80; ++count) {
            std::vector<uint8_t> codes(count);
            std::ranges::generate(codes, [&] { return random.between(0, 15); });
            for (const NibbleOrder order : {NibbleOrder::LowFirst, NibbleOrder::HighFirst}) {
                std::vector<uint8_t> packed((count + 1) / 2);
                std::vector<uint8_t> back(count);
                packNibbles(codes, order, 7, packed.data());
                unpackNibbles(packed.data(), order, back);
                QCOMPARE(back, codes);
                for (int64_t i = 0; i < count; i += 2) {
                    const int second = i + 1 < count ? codes[i + 1] : 7;
                    QCOMPARE(packed[i / 2],
                             order == NibbleOrder::LowFirst ? codes[i] + 16 * second : 16 * codes[i] + second);
                }
            }
        }
    }

    void halvesWidenExactly() {
        std::vector<uint16_t> bits(65536);
        std::iota(bits.begin(), bits.end(), 0);
        for (const DataType type : {DataType::Float16, DataType::BFloat16}) {
            const Tensor halves = Tensor::of(type, {65536}, bits);
            const auto same = [](float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); };
            forEachInstructionSet([&](const std::string& name) {
                QVERIFY2(std::ranges::equal(toFloat32(halves).toVector<float>(), halves.toVector<float>(), same),
                         name.c_str());
            });
        }
    }
};

QTEST_GUILESS_MAIN(BlocksTest)
#include "blocks_test.moc"
