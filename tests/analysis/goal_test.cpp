#include "core/analysis/goal.h"

#include "tests/support/support.h"

using namespace quantscope;
using namespace quantscope::test;

namespace {

/// Four equal products side by side, of which the output hears one far louder than the rest.
Model oneLoudLayer() {
    Random random;
    Arrays constants{{"gain", Tensor::scalar(30)}};
    for (const char* name : {"t", "u", "v", "w"}) constants[name] = random.normal({64, 256});
    return modelOf(
        "(float[4, 64] x) => (float[] y) { [a] p = MatMul(x, t) [loud] q = MatMul(x, u) [c] r = MatMul(x, v) "
        "[d] s = MatMul(x, w) n = Neg(q) g = Mul(n, gain) y = Sum(p, g, r, s) }",
        constants);
}

const Recipe fourBits{{{"weights", "int4"}, {"tune", "none"}}};

} // namespace

class GoalTest : public QObject {
    Q_OBJECT

    Model m_model = oneLoudLayer();
    Dataset m_data = randomData(m_model, 4);

    Mix mixFor(const Recipe& recipe, const Goal& goal) {
        Study study(m_model, m_data);
        return searchMix(study, recipe, goal, nativeTarget());
    }

private slots:
    void sensitivityIsWhatQuantizingOneLayerDoes() {
        for (const Recipe& recipe : {fourBits, Recipe{{{"tune", "none"}}}}) {
            Study study(m_model, m_data);
            const Candidate all = study.quantize(recipe, nativeTarget());
            Report report = study.analyse(all, nativeTarget());
            study.addSensitivity(report, all.model, nativeTarget());
            QCOMPARE(report.mostSensitive(1).at(0)->name, "loud");

            Recipe one = recipe;
            for (const char* other : {"a", "c", "loud"}) one.rules.push_back(keepFloat(other));
            const Sensitivity& found = layerNamed(report, "d").sensitivity;
            VERIFY_NEAR(qualityOf(found.whole).value_or(0),
                        stockSqnr(m_model, study.quantize(one, nativeTarget()).model, m_data), 0.3);
            one.rules.push_back({"d", {{"activations", "float"}}});
            one.settings["pair-repair"] = "none";
            VERIFY_NEAR(qualityOf(found.weights).value_or(0),
                        stockSqnr(m_model, study.quantize(one, nativeTarget()).model, m_data),
                        recipe == fourBits ? 0.3 : 5);
        }
    }

    void raisesOnlyTheLayerThatMatters() {
        const Mix mix = mixFor(fourBits, {.minSqnr = 35});
        QVERIFY(mix.report.passed());
        VERIFY_ABOVE(stockSqnr(m_model, mix.candidate.model, m_data), 35);
        QCOMPARE(mix.candidate.recipe.rules.size(), 1);
        QCOMPARE(mix.candidate.recipe.schemeFor("loud").weights, WeightFormat::Int8);
        QVERIFY(!mix.report.mixes.front().meetsGoal && mix.report.mixes.back().meetsGoal);
    }

    void aGoalThatIsMetChangesNothing() {
        const Mix mix = mixFor(fourBits, {.minSqnr = 10});
        QVERIFY(mix.report.passed() && mix.candidate.recipe.rules.empty());
    }

    void aSizeIsSpentWhereItHelps() {
        const Mix mix = mixFor({{{"tune", "none"}}}, {.maxBytes = 52'000});
        QVERIFY(mix.report.passed() && mix.report.quantizedBytes <= 52'000);
        VERIFY_ABOVE(stockSqnr(m_model, mix.candidate.model, m_data), 35);
    }

    void anUnreachableGoalExitsWithOneAndWritesNothing() {
        const Folder folder;
        const Path model = folder.save("model.onnx", m_model);
        const Path data = folder.save("data.npz", {{"x", Random().normal({16, 64})}});
        for (const auto& goal : {std::vector<std::string>{"--goal-sqnr", "200"},
                                 {"--goal-size", "9kB"},
                                 {"--goal-sqnr", "60", "--goal-size", "60kB"}}) {
            std::vector<std::string> arguments{"quantize", model, "--data", data, "-o", folder / "out.onnx"};
            arguments.insert(arguments.end(), goal.begin(), goal.end());
            const Outcome outcome = run(arguments);
            QCOMPARE(outcome.status, 1);
            VERIFY_CONTAINS(outcome.output, "cannot be reached");
            QCOMPARE(folder.list().size(), 2);
        }
        QCOMPARE(run({"quantize", model, "--data", data, "-o", folder / "out.onnx", "--goal-sqnr", "45"}).status, 0);
        QCOMPARE(run({"validate", model, folder / "out.onnx", "--data", data, "--min-sqnr", "45"}).status, 0);
        QCOMPARE(run({"analyze", model, "--data", data, "--goal-top1-drop", "1"}).status, 2);
    }
};

QTEST_GUILESS_MAIN(GoalTest)
#include "goal_test.moc"
