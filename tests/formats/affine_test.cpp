#include "core/formats/affine.h"

#include "core/formats/e8m0.h"
#include "core/kernels/codes.h"
#include "core/kernels/instruction_sets.h"
#include "tests/support/support.h"

using namespace quantscope;
using namespace quantscope::test;

class AffineTest : public QObject {
    Q_OBJECT

private slots:
    void choosesKnownParameters() {
        struct Case {
            float low, high;
            RangeRules rules;
            float scale;
            int64_t zeroPoint;
        };
        for (const auto& [low, high, rules, scale, zeroPoint] :
             std::vector<Case>{{-1, 3, {}, 0.0156862754F, 64},
                               {-1, 3, {.symmetric = true}, 0.0236220472F, 128},
                               {-1, 3, {.powerOfTwo = true}, 0.03125F, 32},
                               {0, 3, {.symmetric = true}, 0.0117647061F, 0},
                               {-5, -2, {}, 0.0196078438F, 255},
                               {0, 0, {}, 0.1F, 0},
                               {-0.001F, 0.003F, {.smallestScale = 6.1e-5F}, 6.1e-5F, 64}}) {
            const Affine format = chooseAffine(low, high, {}, rules);
            QVERIFY(format.scale == scale);
            QCOMPARE(format.zeroPoint, zeroPoint);
        }
        QCOMPARE(chooseAffine(-1, 3, CodeRange::ofBits(8, true), {.symmetric = true}).zeroPoint, 0);
    }

    void roundTripsAtEveryPrecision() {
        Random random;
        for (int bits = 2; bits <= 32; ++bits) {
            const Affine format = chooseAffine(-3, 5, CodeRange::ofBits(bits, bits % 2 == 0));
            QCOMPARE(format.dequantize(format.quantize(0)), 0.0F);
            QCOMPARE(format.quantize(1e30F), format.codes.max);
            QCOMPARE(format.quantize(-1e30F), format.codes.min);
            for (const float value : random.normal({100}, 0.4F).toVector<float>()) {
                VERIFY_NEAR(format.dequantize(format.quantize(value)), value, format.scale / 1.9 + 3e-7);
            }
        }
    }

    void dividesAndRoundsTiesToEven() {
        QCOMPARE(Affine{0.00214854861F}.quantize(0.273939937F), 127); // multiplying by the reciprocal gives 128
        QCOMPARE(Affine{1}.quantize(2.5F), 2);
        QCOMPARE((Affine{1, 1}).quantize(2.5F), 3);
    }

    void vectorCodesEqualScalarOnes() {
        forEachInstructionSet([](const std::string& name) {
            Random random;
            for (int round = 0; round < 200; ++round) {
                const CodeRange codes = CodeRange::ofBits(static_cast<int>(random.between(4, 8)), random.coin());
                const Affine format{round % 2 == 0 ? 0.25F : 0.0371F, random.between(codes.min, codes.max), codes};
                std::vector<float> values = random.normal({random.between(0, 150)}, 10).toVector<float>();
                values.insert(values.end(), {0.125F, 0.375F, -0.625F, 1e30F, -1e30F, HUGE_VALF, -HUGE_VALF});
                std::vector<uint8_t> bytes(values.size());
                std::vector<float> back(values.size());
                quantize(values, format, bytes.data());
                dequantize(bytes, format, back.data());
                uint64_t clipped = 0;
                for (size_t i = 0; i < values.size(); ++i) {
                    QVERIFY2(back[i] == format.dequantize(format.quantize(values[i])), name.c_str());
                    clipped += std::abs(back[i] - values[i]) > format.scale / 2 ? 1 : 0;
                }
                QCOMPARE(countClipped(values, format), clipped);
            }
        });
    }

    void e8m0IsTheSmallestScaleThatFits() {
        for (const auto& [amax, code] : {std::pair{0.0F, 0},
                                         {1e-38F, 0},
                                         {3.0F, 120},
                                         {3.5F, 120},
                                         {3.5000002F, 121},
                                         {448.0F, 127},
                                         {449.0F, 128},
                                         {3e38F, 247}}) {
            QCOMPARE(e8m0Code(amax, 448, E8m0Rule::Ceiling), code);
        }
    }
};

QTEST_GUILESS_MAIN(AffineTest)
#include "affine_test.moc"
