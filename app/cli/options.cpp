#include "app/cli/options.h"

#include <CLI/CLI.hpp>

#include "core/base/text.h"

namespace quantscope {
namespace {

LayerRule parseRule(const std::string& text) {
    const size_t colon = text.rfind(':');
    LayerRule rule{text.substr(0, colon)};
    for (const std::string& part : CLI::detail::split(colon == std::string::npos ? "" : text.substr(colon + 1), ',')) {
        const size_t equals = part.find('=');
        if (equals == std::string::npos) throw InputError("--rule: expected NAME:KEY=VALUE, found '" + text + "'");
        rule.settings[lowercase(trimmed(part.substr(0, equals)))] = lowercase(trimmed(part.substr(equals + 1)));
    }
    (void)Recipe{rule.settings}.scheme();
    return rule;
}

class Parser {
public:
    Parser() {
        m_app.set_version_flag("--version", "quantscope " QUANTSCOPE_VERSION);
        m_app.footer(
            "With no command, opens the window; with no model either, on the bundled sample.\n"
            "Exit status: 0 done or passed, 1 a limit failed, 2 bad usage or input.");
        m_app.require_subcommand(0, 1);
        m_app.option_defaults()->take_last();
        addModelAndData(m_app);
        addAnalysis(m_app);

        CLI::App& analyze =
            addCommand("analyze", "Quantize a model, or take a quantized one, and report each layer's error");
        addAnalysis(analyze);
        addSavedCalibration(analyze);
        addReports(analyze);

        CLI::App& quantize = addCommand("quantize", "Write a quantized model, or repair the pair saturation of one");
        addOutput(quantize, "the .onnx file to write");
        quantize
            .add_option_function<std::string>(
                "--style",
                [this](const std::string& name) { m_options.style = name == "qdq" ? Style::Qdq : Style::QOperator; },
                "QuantizeLinear pairs (default), or integer operators")
            ->transform(oneOf({"qdq", "qoperator"}));
        addRecipe(quantize, nullptr);
        addCalibrationFiles(quantize);
        addSavedCalibration(quantize);
        addReports(quantize);

        CLI::App& validate = addCommand("validate", "Check a quantized model against its float twin, for CI");
        addPath(validate, "QUANTIZED", request().against, "the quantized .onnx file")->required();
        validate.get_option("--data")->required();
        addLimits(validate);
        addReports(validate);

        CLI::App& formats = *m_app.add_subcommand("formats", "Try every number format on every weight")->footer("");
        addPath(formats, "MODEL", request().model, "the .onnx file")->required();
        for (const Setting& setting : allSettings()) {
            if (setting.key == "block-size" || setting.key == "e8m0") addSetting(formats, setting);
        }
        addThreads(formats);
        addReports(formats);

        CLI::App& infer = addCommand("infer", "Run a model as a target would, and save its outputs");
        infer.get_option("--data")->required();
        addOutput(infer, "the .npz file to write");
        addPath(infer, "--json", m_options.reports["json"], "write each layer's saturated pairs");

        addThreads(*m_app.add_subcommand("selftest", "Check the integer kernels, and ONNX Runtime, on this machine"));
        m_app.add_subcommand("devices", "List what --device can name")->footer("");
    }

    std::variant<Options, ExitStatus> parse(int argc, const char* const* argv, bool throws = false) {
        try {
            m_app.parse(argc, argv);
        } catch (const CLI::ParseError& error) {
            if (throws) throw;
            return m_app.exit(error) == 0 ? Done : BadInput;
        }
        if (!m_app.get_subcommands().empty()) m_options.command = m_app.get_subcommands()[0]->get_name();
        std::erase_if(m_options.reports, [](const auto& report) { return report.second.empty(); });

        // Options win over files.
        Recipe& recipe = request().recipe;
        if (!m_recipeFile.empty()) recipe = loadRecipe(m_recipeFile);
        for (const auto& [key, value] : m_settings) recipe.settings[key] = lowercase(value);
        for (const std::string& rule : m_rules) recipe.rules.push_back(parseRule(rule));
        for (const std::string& pattern : m_keptFloat) recipe.rules.push_back(keepFloat(pattern));
        (void)recipe.scheme();
        const Limits saved = m_limitsFile.empty() ? Limits() : loadLimits(m_limitsFile);
        for (const LimitOption& limit : limitOptions()) {
            if (!(m_options.limits.*limit.field)) m_options.limits.*limit.field = saved.*limit.field;
        }
        m_options.settingsFiles = {m_recipeFile, m_limitsFile};
        return m_options;
    }

private:
    Request& request() { return m_options.request; }

    static CLI::Validator oneOf(const std::vector<std::string>& choices) {
        return CLI::IsMember(choices, CLI::ignore_case);
    }

    static CLI::Option* addPath(CLI::App& command, const std::string& name, Path& path, const std::string& help) {
        const CLI::Validator notEmpty(
            [](const std::string& text) { return text.empty() ? "expected a path, found nothing" : ""; }, "");
        return command.add_option_function<std::string>(
                          name, [&path](const std::string& text) { path = text; }, help)
            ->type_name("PATH")
            ->check(notEmpty);
    }

    CLI::App& addCommand(const std::string& name, const std::string& help) {
        CLI::App& command = *m_app.add_subcommand(name, help);
        command.footer("");
        addModelAndData(command)->required();
        return command;
    }

    void addThreads(CLI::App& command) {
        command.add_option("--threads", m_options.threads, "worker threads (default: one for each core)")
            ->check(CLI::Range(1, 1024).description(""));
    }

    CLI::Option* addModelAndData(CLI::App& command) {
        CLI::Option* model = addPath(command, "MODEL", request().model, "the .onnx file");
        std::vector<std::string> targets;
        for (const Target& target : allTargets()) targets.emplace_back(target.name);
        command
            .add_option("--target", request().target,
                        "whose integer arithmetic to use (default: onnx, with exact sums)")
            ->transform(oneOf(targets));
        command.add_option("--device", request().device,
                           "where integer layers run: cpu (default), vulkan, or vulkan:N from 'quantscope devices'");
        addThreads(command);

        DataRequest& data = request().data;
        CLI::Option* samples =
            addPath(command, "--data", data.data,
                    "a .npy or .npz file, or a folder of those, of images or of test_data_set folders")
                ->group("Data");
        addPath(command, "--eval-data", data.evaluation, "measure on this, and only calibrate on --data")
            ->group("Data")
            ->needs(samples);
        addPath(command, "--labels", data.labels,
                "a table of file,label or index,label, a .npy file, or the folder of class folders")
            ->group("Data")
            ->needs(samples);
        command.add_option("--samples", data.samples, "use this many, drawn with a fixed seed")
            ->check(CLI::Range(1, INT32_MAX).description(""))
            ->group("Data");

        std::vector<std::string> presets;
        for (const ImagePreset& preset : imagePresets()) presets.push_back(preset.options.preset);
        command.add_option("--preset", data.images.preset, "a usual preprocessing")
            ->transform(oneOf(presets))
            ->group("Images");
        command
            .add_option("--mean", data.images.mean, "subtracted from pixels of 0 to 255, in the model's channel order")
            ->delimiter(',')
            ->allow_extra_args(false)
            ->take_all()
            ->type_name("A,B,C")
            ->group("Images");
        command.add_option("--std", data.images.deviation, "what they are then divided by")
            ->delimiter(',')
            ->allow_extra_args(false)
            ->take_all()
            ->type_name("A,B,C")
            ->group("Images");
        command.add_flag("--bgr", data.images.bgr, "blue first")->group("Images");
        command.add_option("--size", data.images.size, "for a model that does not state it")
            ->type_name("WxH")
            ->group("Images");
        command.add_option("--resize", data.images.resize, "how an image is brought to that size")
            ->transform(oneOf(resizeModes()))
            ->group("Images");
        return model;
    }

    void addAnalysis(CLI::App& command) {
        addRecipe(command, addPath(command, "--against", request().against,
                                   "measure this quantized model, in place of a recipe"));
        addCalibrationFiles(command);
        command
            .add_flag("--sensitivity", request().withSensitivity, "measure what each layer alone does to the outputs")
            ->needs("--data");
    }

    void addOutput(CLI::App& command, const std::string& help) {
        addPath(command, "-o,--output", m_options.output, help)->required();
    }

    CLI::Option* addSetting(CLI::App& command, const Setting& setting) {
        const std::string name = "--" + setting.key;
        const auto set = [this, &setting](const std::string& value) { m_settings[setting.key] = value; };
        if (setting.isFlag()) return command.add_flag_callback(name, [set] { set("true"); }, setting.help);
        const std::string usual = setting.key == "block-size" ? "the format's own" : setting.get(Scheme());
        CLI::Option* option =
            command.add_option_function<std::string>(name, set, setting.help + " (default: " + usual + ")");
        return setting.choices.empty() ? option->type_name("N") : option->transform(oneOf(setting.choices));
    }

    void addRecipe(CLI::App& command, CLI::Option* against) {
        std::vector<CLI::Option*> options;
        for (const Setting& setting : allSettings()) options.push_back(addSetting(command, setting));
        options.push_back(command.add_flag_callback(
            "--allow-pair-saturation", [this] { m_settings["pair-repair"] = "none"; },
            "the same as --pair-repair none"));
        options.push_back(
            command
                .add_option("--keep-float", m_keptFloat, "leave the layers with such names in float; may be repeated")
                ->allow_extra_args(false)
                ->take_all()
                ->type_name("GLOB"));
        options.push_back(
            command.add_option("--rule", m_rules, "other settings for the layers with such names; may be repeated")
                ->allow_extra_args(false)
                ->take_all()
                ->type_name("GLOB:KEY=VALUE,..."));
        options.push_back(addPath(command, "--recipe", m_recipeFile,
                                  "a JSON file of these settings, and of rules for single layers"));
        Goal& goal = request().goal;
        options.push_back(command
                              .add_option_function<double>(
                                  "--goal-sqnr", [&goal](double value) { goal.minSqnr = value; },
                                  "find the cheapest mix of formats and float layers whose worst output reaches this")
                              ->type_name("DB"));
        options.push_back(command
                              .add_option_function<double>(
                                  "--goal-top1-drop", [&goal](double value) { goal.maxTop1Drop = value; },
                                  "or that loses at most this much top-1")
                              ->type_name("POINTS"));
        options.push_back(command
                              .add_option_function<uint64_t>(
                                  "--goal-size", [&goal](uint64_t value) { goal.maxBytes = value; },
                                  "or the best mix within this size, such as 900kB or 25MB")
                              ->transform(CLI::AsSizeValue(true).description(""))
                              ->type_name("SIZE"));
        for (CLI::Option* option : options) {
            option->group("Recipe");
            if (against != nullptr) option->excludes(against);
        }
    }

    void addCalibrationFiles(CLI::App& command) {
        const auto add = [this](const std::vector<std::string>& files) {
            request().data.calibrations.assign(files.begin(), files.end());
        };
        command
            .add_option_function<std::vector<std::string>>(
                "--load-calibration", add, "take ranges from this file, untuned; repeat it to merge several")
            ->allow_extra_args(false)
            ->take_all()
            ->type_name("PATH")
            ->group("Data");
    }

    void addSavedCalibration(CLI::App& command) {
        addPath(command, "--save-calibration", m_options.savedCalibration, "save the activations' histograms")
            ->group("Data");
    }

    void addLimits(CLI::App& command) {
        for (const LimitOption& limit : limitOptions()) {
            const auto set = [this, &limit](double value) { m_options.limits.*limit.field = value; };
            command.add_option_function<double>("--" + limit.key, set, limit.help)
                ->type_name(limit.unit)
                ->group("Limits");
        }
        addPath(command, "--limits", m_limitsFile, "a JSON file of these limits")->group("Limits");
        addPath(command, "--baseline", m_options.baseline, "fail where the model is worse than in this JSON report")
            ->group("Limits");
        command
            .add_option("--baseline-tolerance", m_options.baselineToleranceDb,
                        "how far below the baseline an output may be (default: 0.5)")
            ->type_name("DB")
            ->group("Limits");
        command.footer(
            "With no limit given: --max-saturated 0, and --max-top1-drop 1 with labels or --min-sqnr 15 without.");
    }

    void addReports(CLI::App& command) {
        for (const auto& [kind, help] : {std::pair{"json", "every figure and histogram"},
                                         {"csv", "one row for each layer"},
                                         {"html", "one page with the plots"},
                                         {"junit", "one test case for each limit"}}) {
            addPath(command, std::string("--") + kind, m_options.reports[kind], help)->group("Reports");
        }
    }

    CLI::App m_app{"Quantscope inspects, exports and validates quantized ONNX models.", "quantscope"};
    Options m_options;
    Settings m_settings;
    std::vector<std::string> m_rules;
    std::vector<std::string> m_keptFloat;
    Path m_recipeFile;
    Path m_limitsFile;
};

} // namespace

std::variant<Options, ExitStatus> parseOptions(int argc, const char* const* argv) {
    return Parser().parse(argc, argv);
}

Request parseRequest(const std::vector<std::string>& arguments) {
    std::vector<const char*> words{"quantscope"};
    for (const std::string& argument : arguments) words.push_back(argument.c_str());
    return std::get<Options>(Parser().parse(static_cast<int>(words.size()), words.data(), true)).request;
}

} // namespace quantscope
