#include "core/tune/least_squares.h"

#include <Eigen/Cholesky>
#include <algorithm>
#include <numeric>

#include "core/base/parallel.h"

extern "C" void openblas_set_num_threads(int count);

namespace quantscope {
namespace {

using Matrix = Eigen::MatrixXf;
using Vector = Eigen::VectorXf;

/// Tiles are the same for any number of threads, and so are the sums in them.
void inTiles(int64_t count, int64_t size, const Progress& progress, const std::function<void(int64_t, int64_t)>& body) {
    parallelFor((count + size - 1) / size, 1, [&](int64_t begin, int64_t end) {
        for (int64_t tile = begin; tile < end; ++tile) {
            progress.checkpoint();
            body(tile * size, std::min(size, count - tile * size));
        }
    });
}

int64_t tileFor(int64_t count) {
    return std::clamp<int64_t>(count / 4, 32, 256);
}

/// Consecutive places whose inputs' correlations are taken into account.
struct Span {
    int64_t first = 0;
    std::vector<int64_t> order; ///< from the weakest input to the strongest, counted from `first`
    Matrix factor;              ///< Cholesky's, of the damped Gram matrix in that order
};

Span factorised(const Eigen::Ref<const Matrix>& inputs, int64_t first, const Progress& progress) {
    const int64_t size = inputs.cols();
    Matrix gram(size, size);
    inTiles(size, 128, progress, [&](int64_t start, int64_t count) {
        gram.block(start, start, size - start, count).noalias() =
            inputs.rightCols(size - start).transpose() * inputs.middleCols(start, count);
    });
    Span span{first, std::vector<int64_t>(size), Matrix(size, size)};
    std::iota(span.order.begin(), span.order.end(), 0);
    std::ranges::stable_sort(span.order, {}, [&](int64_t place) { return gram(place, place); });

    // With few positions for each input, correlations are mostly chance, and a weak input may be strong elsewhere.
    const float doubt = 0.01F + 0.2F * static_cast<float>(size) / static_cast<float>(inputs.rows());
    const float damping = doubt * gram.diagonal().mean() + 1e-20F;
    for (int64_t j = 0; j < size; ++j) {
        for (int64_t i = j; i < size; ++i) {
            const auto [column, row] = std::minmax(span.order[i], span.order[j]);
            span.factor(i, j) = gram(row, column);
        }
        span.factor(j, j) += damping;
    }
    const Eigen::LLT<Eigen::Ref<Matrix>> inPlace(span.factor);
    if (inPlace.info() != Eigen::Success || !span.factor.diagonal().allFinite()) span.factor.setIdentity();
    return span;
}

} // namespace

struct LeastSquares::State {
    Eigen::Map<Matrix> weights; ///< a column for each filter
    const Progress& progress;
    std::vector<Span> spans;
    Vector importance;

    void refit(const Eigen::Map<Matrix>& inputs, const Eigen::Map<Matrix>& drift, int64_t fitting) {
        const int64_t checking = inputs.rows() - fitting;
        Matrix moves(weights.rows(), weights.cols());
        Vector explained(weights.cols());
        Vector moved(weights.cols());
        inTiles(weights.cols(), tileFor(weights.cols()), progress, [&](int64_t first, int64_t count) {
            const Matrix missed = drift * weights.middleCols(first, count);
            auto move = moves.middleCols(first, count);
            move.noalias() = inputs.topRows(fitting).transpose() * missed.topRows(fitting);
            for (const Span& span : spans) {
                auto ordered = move.middleRows(span.first, span.factor.rows())(span.order, Eigen::all);
                Matrix solved = ordered;
                span.factor.triangularView<Eigen::Lower>().solveInPlace(solved);
                span.factor.triangularView<Eigen::Lower>().transpose().solveInPlace(solved);
                ordered = solved;
            }
            const Matrix effect = inputs.bottomRows(checking) * move;
            explained.segment(first, count) = effect.cwiseProduct(missed.bottomRows(checking)).colwise().sum();
            moved.segment(first, count) = effect.colwise().squaredNorm();
        });
        // The weights go only as far as the other samples bear out.
        const float share = std::min(explained.sum() / moved.sum(), 1.0F);
        if (share > 0 && moves.allFinite()) weights += share * moves;
    }

    /// An error's cost is the squared length of its product with the factor. Taken from the last place to the first,
    /// each term of that depends on one more weight, which is chosen to cancel it.
    void round(const Span& span, int64_t firstFilter, int64_t filters, const RoundColumn& roundColumn) {
        constexpr int64_t panel = 32;
        const int64_t size = span.factor.rows();
        auto ordered = weights.block(span.first, firstFilter, size, filters)(span.order, Eigen::all);
        Matrix values = ordered.transpose();
        Matrix errors(filters, size);
        Vector wanted(filters);
        for (int64_t end = size; end > 0; end -= panel) {
            const int64_t start = std::max<int64_t>(end - panel, 0);
            const Matrix carried =
                errors.rightCols(size - end) * span.factor.block(end, start, size - end, end - start);
            for (int64_t k = end - 1; k >= start; --k) {
                wanted = carried.col(k - start);
                wanted.noalias() +=
                    errors.middleCols(k + 1, end - k - 1) * span.factor.col(k).segment(k + 1, end - k - 1);
                wanted = values.col(k) + wanted / span.factor(k, k);
                roundColumn(span.first + span.order[k], firstFilter, {wanted.data(), wanted.data() + filters});
                errors.col(k) = values.col(k) - wanted;
                values.col(k) = wanted;
            }
        }
        ordered = values.transpose();
    }
};

LeastSquares::LeastSquares(const Patches& patches, std::span<float> weights, const Progress& progress) {
    [[maybe_unused]] static const bool tilesAreTheOnlyThreads = (openblas_set_num_threads(1), true);
    const int64_t depth = patches.exact.shape()[0];
    const int64_t positions = patches.exact.shape()[1];
    m_state.reset(new State{{weights.data(), depth, std::ssize(weights) / depth}, progress});
    State& state = *m_state;

    Eigen::Map<Matrix> drift(patches.exact.values<float>().data(), positions, depth);
    Eigen::Map<Matrix> inputs(patches.degraded.values<float>().data(), positions, depth);
    state.importance.resize(depth);
    inTiles(depth, 128, progress, [&](int64_t first, int64_t count) {
        for (int64_t place = first; place < first + count; ++place) {
            drift.col(place) -= inputs.col(place);
            state.importance[place] = inputs.col(place).squaredNorm() / static_cast<float>(positions);
        }
    });

    const int64_t longest = std::clamp<int64_t>(patches.fitting / 2, 256, 4096);
    const int64_t spans = (depth + longest - 1) / longest;
    state.spans.resize(spans);
    inTiles(spans, 1, progress, [&](int64_t i, int64_t) {
        const int64_t first = depth * i / spans;
        const int64_t size = depth * (i + 1) / spans - first;
        state.spans[i] = factorised(inputs.block(0, first, patches.fitting, size), first, progress);
    });
    // With fewer positions than this, a move only learns the samples.
    if (patches.fitting < positions && patches.fitting >= 4 * depth) state.refit(inputs, drift, patches.fitting);
}

std::span<const float> LeastSquares::importance() const {
    return {m_state->importance.data(), static_cast<size_t>(m_state->importance.size())};
}

void LeastSquares::round(const RoundColumn& roundColumn) {
    const int64_t filters = m_state->weights.cols();
    inTiles(filters, tileFor(filters), m_state->progress, [&](int64_t first, int64_t count) {
        for (const Span& span : m_state->spans) m_state->round(span, first, count, roundColumn);
    });
}

} // namespace quantscope
