// The legend and the heading that say what the chosen moment or range holds.
import { OTHERS } from "#colouring.js";
import { button, element, fill, part, quiet, swatch } from "#dom.js";
import { count, counted, date, laneName, size } from "#format.js";
import { exactly, toggled } from "#search.js";
import { change, state } from "#state.js";
/** @import { Detail } from "#detail.js" */
/** @import { Profile } from "#profile.js" */
/** @import { Scene } from "#scene.js" */

/**
 * @param {Detail} detail
 * @param {number} moment
 */
export function describeMoment(detail, moment) {
  const seconds = ((detail.timeOf(moment) - detail.timeOf(0)) / 1e6).toFixed(3);
  return [detail.stepAt(moment), `event ${count(moment)}`, `${seconds} s`].filter(Boolean).join(", ");
}

/**
 * Searches for a value, or stops doing so.
 * @param {string} field
 * @param {string} text
 */
export function toggleSearch(field, text) {
  change({ q: toggled(state.q, exactly(field, text)) });
}

/**
 * @param {Scene} scene
 * @param {Profile} profile
 */
export function drawLegend(scene, profile) {
  const { names, colours, field } = scene.colouring;
  const sums = scene.bytesByGroup(scene.blocks);
  const keys = names.map((name, group) => {
    if (sums[group] === 0 && !profile.bytes[group].some((bytes) => bytes > 0)) return null;
    const content = [
      swatch(colours[group]),
      name,
      scene.detail.knowsBlocksAt(scene.at) && quiet(` ${size(sums[group])}`),
    ];
    if (name === OTHERS) return element("span", {}, ...content);
    return button(
      name,
      () => toggleSearch(field, name),
      { class: "plain", title: "Show only these" },
      ...content,
    );
  });
  fill(part("#legend"), ...keys, profile.isWhole && quiet("― reserved"));
}

/** @param {Scene} scene */
function whyUnknown({ detail, at }) {
  if (detail.isInGap(at)) return "The trace is missing the events around this moment.";
  if (at < detail.run.range[0])
    return "The page has only each step's peak here, since these events have left the ring or were not asked for.";
  const step = /^step (\d+)$/.exec(detail.stepAt(at))?.[1] ?? "N";
  return `The page has only the overview here. For these blocks, run: gpumemtrace report PATH --rank ${detail.run.rank} --steps ${step} --html FILE`;
}

/** @param {Scene} scene */
export function drawMoment(scene) {
  const { detail, lane, at, since } = scene;
  const isOom = lane.reported && detail.run.oom_size !== null;
  part("#to-peak").textContent = isOom ? "To the OOM" : "To the peak";
  const amount = `${size(scene.bytes)} in ${counted(scene.blocks.length, "block")}${scene.isSearching ? " that match" : ""}`;
  const title =
    since !== null
      ? "Born and not freed"
      : at !== lane.moment
        ? "Alive"
        : isOom
          ? "Alive at the OOM"
          : "Alive at the peak";
  const when =
    since === null
      ? describeMoment(detail, at)
      : `from ${describeMoment(detail, since + 1)} to ${describeMoment(detail, at)}`;
  fill(
    part("#moment"),
    element(
      "h2",
      { "data-at": `${at}`, "data-bytes": `${scene.bytes}` },
      detail.knowsBlocksAt(at) ? `${title}: ${amount}` : whyUnknown(scene),
    ),
    element(
      "span",
      { class: "quiet", title: date(detail.timeOf(at)) },
      `${laneName(detail.run, lane)}, ${when}`,
    ),
    since !== null && button("zoom", () => change({ from: since, to: at + 1 }), {}, "Zoom to the range"),
    since !== null && button("clear", () => change({ since: null }), {}, "Clear the range"),
  );
}
