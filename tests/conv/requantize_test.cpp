#include "core/conv/requantize.h"

#include "core/conv/reference.h"
#include "core/formats/affine.h"
#include "core/kernels/instruction_sets.h"
#include "tests/support/support.h"

using namespace quantscope;
using namespace quantscope::test;

namespace {

std::vector<uint8_t> requantized(const std::vector<int32_t>& sums, float multiplier, Rounding rounding,
                                 int32_t zeroPoint) {
    std::vector<uint8_t> codes(sums.size());
    requantize(sums, {rounding, {chooseMultiplier(multiplier, rounding)}, zeroPoint}, 0, codes.data());
    return codes;
}

} // namespace

class RequantizeTest : public QObject {
    Q_OBJECT

private slots:
    void eachRoundingBreaksTiesItsOwnWay() {
        const std::vector sums{10, -6, 5, -10};
        QCOMPARE(requantized(sums, 0.25F, Rounding::Float, 10), (std::vector<uint8_t>{12, 8, 11, 8}));
        QCOMPARE(requantized(sums, 0.25F, Rounding::FixedPoint, 10), (std::vector<uint8_t>{13, 9, 11, 8}));
        QCOMPARE(requantized(sums, 0.25F, Rounding::FixedTwice, 10), (std::vector<uint8_t>{13, 8, 12, 7}));
    }

    void choosesMultiplierAndShift() {
        const Multiplier tenth = chooseMultiplier(0.1F, Rounding::FixedPoint);
        QCOMPARE(tenth.fixed, 1717986944);
        QCOMPARE(tenth.firstShift, 34);
        const Multiplier almostOne = chooseMultiplier(1 - 1e-12, Rounding::FixedPoint);
        QCOMPARE(almostOne.fixed, 1 << 30);
        QCOMPARE(almostOne.firstShift, 30);
    }

    void vectorsEqualThePlainForm() {
        forEachInstructionSet([](const std::string& name) {
            Random random;
            for (int round = 0; round < 600; ++round) {
                const int64_t largest = (int64_t{1} << random.between(1, 31)) - 1;
                std::vector<int32_t> sums{INT32_MIN, INT32_MAX, 0};
                for (int64_t i = random.between(0, 200); i > 0; --i)
                    sums.push_back(static_cast<int32_t>(random.between(-largest, largest)));
                const double real =
                    round % 10 == 0 ? std::exp2(random.between(-40, 40)) : 170.0 / static_cast<double>(largest);
                const auto rounding = static_cast<Rounding>(round % 3);
                const Requantizer requantizer{rounding,
                                              {chooseMultiplier(real, rounding)},
                                              static_cast<int32_t>(random.between(0, 127)),
                                              random.coin()};
                std::vector<uint8_t> codes(sums.size());
                requantize(sums, requantizer, 0, codes.data());
                for (int64_t i = 0; i < std::ssize(sums); ++i) {
                    QVERIFY2((Codes{codes, requantizer.isSigned}[i]) == reference::requantize(sums[i], requantizer, 0),
                             name.c_str());
                }
            }
        });
    }

    /// Caffe2's batch test, with the bound that really holds: a code differs only next to a tie.
    void batchesFollowRealArithmetic() {
        Random random;
        for (int round = 0; round < 1024; ++round) {
            const int64_t largest = random.between(10, INT32_MAX);
            const auto multiplier = static_cast<float>(255 / (1.5 * static_cast<double>(largest)));
            const auto zeroPoint = static_cast<int32_t>(random.between(0, 255));
            std::vector<int32_t> sums(77);
            for (int32_t& sum : sums) sum = static_cast<int32_t>(random.between(-largest, largest));
            for (const Rounding rounding : {Rounding::Float, Rounding::FixedPoint}) {
                const std::vector<uint8_t> codes = requantized(sums, multiplier, rounding, zeroPoint);
                for (size_t i = 0; i < sums.size(); ++i) {
                    VERIFY_NEAR(codes[i], std::clamp(sums[i] * static_cast<double>(multiplier) + zeroPoint, 0.0, 255.0),
                                0.5 + 3.1e-5);
                }
            }
        }
    }

    /// Caffe2's range test: from 31-bit codes to 8-bit ones, within a step over 1.9.
    void keepsValuesAcrossFormats() {
        Random random;
        for (int round = 0; round < 256; ++round) {
            const Affine source{std::exp2(static_cast<float>(random.between(-190, -10)) / 10), 0,
                                CodeRange::ofBits(31, true)};
            const float extent = std::exp2(static_cast<float>(random.between(1, 40)) / 10);
            const float low = -extent * static_cast<float>(random.between(0, 100)) / 100;
            const Affine target = chooseAffine(low, low + extent, {});
            std::vector<int32_t> sums(1111);
            for (int32_t& sum : sums)
                sum = static_cast<int32_t>(random.between(std::lrint(std::ceil(low / source.scale)),
                                                          std::lrint(std::floor((low + extent) / source.scale))));
            const std::vector<uint8_t> codes =
                requantized(sums, source.scale / target.scale, Rounding::Float, static_cast<int32_t>(target.zeroPoint));
            for (size_t i = 0; i < sums.size(); ++i)
                VERIFY_NEAR(target.dequantize(codes[i]), source.dequantize(sums[i]), target.scale / 1.9);
        }
    }
};

QTEST_GUILESS_MAIN(RequantizeTest)
#include "requantize_test.moc"
