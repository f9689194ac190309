// The span of a value axis. It fits the levels that a series holds, so one spike can't flatten the rest.

// The least span, as a share of the level or in least changes, so that a quiet series looks quiet.
const LEAST_SHARE = 0.1;
const LEAST_CHANGES = 4;
// A level is what three of five neighbouring measurements reach.
const LEVEL_WINDOW = 5;

/**
 * `low` and `high` hold every value but the spikes, and all of those that are `required`.
 * `clamp(value)` is the nearest value between them.
 */
export function valueRange(points, metric, { required = [], logarithmic, withSpikes, leastSpans = 1 }) {
  const [scaled, unscaled] = logarithmic ? [Math.log10, (place) => 10 ** place] : [Number, Number];
  const places = (values) =>
    values
      .filter((value) => value != null)
      .map(scaled)
      .filter(Number.isFinite);
  const all = places(points.map((point) => point.value));
  const regular = places(points.filter((point) => !point.mark).map((point) => point.value));
  const levels = [...levelsOf(regular.length ? regular : all), ...places(required)];
  const [lowest, highest] = extent(levels);
  const least =
    leastSpans * (logarithmic ? Math.log10(1 + LEAST_SHARE) : leastSpan(middleOf(levels), metric));
  const reach = withSpikes ? Infinity : Math.max(2 * (highest - lowest), (5 * least) / leastSpans);
  const [bottom, top] = extent([
    ...levels,
    ...all.filter((at) => at >= lowest - reach && at <= highest + reach),
  ]);
  // One noisy night's interval may run off the chart too.
  const slack = Math.max((top - bottom) / 2, least);
  const ends = places(points.flatMap((point) => [point.low, point.high]));
  const [low, high] = extent([
    bottom,
    top,
    ...ends.filter((at) => at >= bottom - slack && at <= top + slack),
  ]);
  const lack = Math.max(least - (high - low), 0) / 2;
  const range = { low: unscaled(low - lack), high: unscaled(high + lack) };
  // A value that comes back from a logarithm is off in its last digits.
  const isInside = (value) => scaled(value) >= low - lack && scaled(value) <= high + lack;
  return {
    ...range,
    clamp: (value) => (isInside(value) ? value : value < range.low ? range.low : range.high),
  };
}

function leastSpan(level, { by_difference, min_change }) {
  return (by_difference && LEAST_CHANGES * min_change) || LEAST_SHARE * Math.abs(level) || 1;
}

function levelsOf(values) {
  if (values.length <= LEVEL_WINDOW) return values;
  return values
    .slice(LEVEL_WINDOW - 1)
    .map((_, start) => middleOf(values.slice(start, start + LEVEL_WINDOW)));
}

function middleOf(values) {
  return values.toSorted((a, b) => a - b)[values.length >> 1];
}

function extent(values) {
  return values.reduce(
    ([low, high], one) => [Math.min(low, one), Math.max(high, one)],
    [Infinity, -Infinity],
  );
}
