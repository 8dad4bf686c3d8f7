// What the pointer and the keyboard do on the timeline.
import { describeBlock } from "#block.js";
import { GUTTER, hideTooltip, showTooltip } from "#canvas.js";
import { cell, element, numberCell, part, quiet, row, swatch } from "#dom.js";
import { counted, duration, size } from "#format.js";
import { describeMoment } from "#moment.js";
import { Origin } from "#profile.js";
import { clamp, lastUpTo } from "#sorted.js";
import { change } from "#state.js";
import { canvas, LEAST_BLOCK_HEIGHT } from "#timeline.js";
import { pan, zoom } from "#zooming.js";

/** @import { Scene } from "#scene.js" */
/** @import { Timeline } from "#timeline.js" */

const SNAP_PIXELS = 5;

/**
 * Pans, if need be, to keep the moment in view.
 * @param {Scene} scene
 * @param {number} moment
 * @param {number | null} since
 */
function goTo(scene, moment, since = null) {
  const at = clamp(moment, scene.first, scene.last);
  const half = (scene.to - scene.from) / 2;
  const [from, to] = scene.fitted(at - half, at + half);
  change({ at, since, ...(scene.from <= at && at < scene.to ? {} : { from, to }) });
}

/**
 * @param {Timeline} timeline
 * @param {MouseEvent} event
 */
function hover(timeline, event) {
  const { scene, profile } = timeline;
  const { detail, colouring } = scene;
  const column = columnOf(timeline, event);
  const band = timeline.bandAt(column, event.offsetY);
  if (band) {
    const lasted = duration(detail.timeOf(band.end) - detail.timeOf(band.begin + 1));
    showTooltip(
      event,
      element("b", {}, band.name),
      quiet(` ${counted(band.end - band.begin, "event")}, about ${lasted}`),
    );
    return;
  }
  const moment = profile.moments[column];
  const origin = profile.origins[column];
  const isKnown = origin !== Origin.gap && origin !== Origin.nothing;
  const groups = colouring.names.map((name, group) => {
    const bytes = profile.bytes[group][column];
    return bytes > 0 && row(numberCell(size(bytes)), cell(swatch(colouring.colours[group]), name));
  });
  const failure = detail.head.failures.findLast(
    (one) =>
      one.device === scene.lane.device && Math.abs(timeline.axis.columnOf(one.moment) - column) < SNAP_PIXELS,
  );
  const block = timeline.blockAt(column, event.offsetY);
  showTooltip(
    event,
    element("b", {}, describeMoment(detail, moment)),
    failure &&
      element(
        "div",
        failure.trial ? {} : { class: "alarm" },
        `${failure.trial ? "No room for a trial" : "Out of memory"}: ${failure.line} asked for ${size(failure.size)}`,
      ),
    isKnown &&
      element(
        "table",
        {},
        profile.isWhole && row(numberCell(size(profile.reserved[column])), cell("reserved")),
        row(numberCell(size(profile.totals[column])), cell(profile.isWhole ? "live" : "shown")),
        ...groups.reverse(),
      ),
    block !== undefined && element("hr"),
    block !== undefined && describeBlock(scene, block),
  );
}

/**
 * @param {Timeline} timeline
 * @param {MouseEvent} event
 */
function columnOf(timeline, event) {
  return clamp(Math.floor(event.offsetX - GUTTER), 0, timeline.axis.columns - 1);
}

/**
 * The end of a range: a step's edge if one is near.
 * @param {Timeline} timeline
 * @param {number} column
 */
function edgeAt({ bands, axis, scene }, column) {
  const step = bands.find(
    (band) => band.row === 0 && band.left > 0 && Math.abs(band.left - column) <= SNAP_PIXELS,
  );
  return step?.begin ?? (column === axis.columns - 1 ? scene.to - 1 : axis.momentAt(column));
}

/**
 * @param {Timeline} timeline
 * @param {MouseEvent} event
 */
function click(timeline, event) {
  const { detail } = timeline.scene;
  const column = columnOf(timeline, event);
  const band = timeline.bandAt(column, event.offsetY);
  if (band) {
    change({ since: band.begin, at: band.end });
    return;
  }
  const block = timeline.blockAt(column, event.offsetY);
  const isVisible = block !== undefined && timeline.heightOf(detail.sizeOf(block)) >= LEAST_BLOCK_HEIGHT;
  change({
    at: timeline.profile.moments[column],
    since: null,
    block: isVisible ? detail.columns.born[block] : null,
  });
}

/**
 * @param {Timeline} timeline
 * @param {KeyboardEvent} event
 * @returns {Record<string, (() => void) | undefined>}
 */
function keyActions({ scene, axis, profile }, event) {
  const { stepBegin, born } = scene.detail.columns;
  const since = event.shiftKey ? (scene.since ?? scene.at) : null;
  const move = (/** @type {number} */ direction) => {
    const column = Math.floor(axis.columnOf(scene.at)) + 4 * direction;
    const moment = profile.moments[column] ?? axis.momentAt(column);
    goTo(scene, direction > 0 ? Math.max(moment, scene.at + 1) : Math.min(moment, scene.at - 1), since);
  };
  const pick = (/** @type {number} */ direction) => {
    const stack = scene.blocks.toSorted((a, b) => scene.groupOf(a) - scene.groupOf(b));
    const place = stack.indexOf(scene.block ?? -1);
    change({
      block:
        born[stack[place < 0 ? stack.length - 1 : clamp(place + direction, 0, stack.length - 1)]] ?? null,
    });
  };
  const nextStep = () => goTo(scene, stepBegin[lastUpTo(stepBegin, scene.at) + 1] ?? scene.last, since);
  const zoomIn = () => zoom(scene, 0.5, scene.at);
  return {
    ArrowLeft: () => move(-1),
    ArrowRight: () => move(1),
    ArrowUp: () => pick(1),
    ArrowDown: () => pick(-1),
    "[": () => goTo(scene, stepBegin[lastUpTo(stepBegin, scene.at - 1)] ?? scene.first),
    "]": nextStep,
    "}": nextStep,
    Home: () => goTo(scene, scene.first),
    End: () => goTo(scene, scene.last, since),
    "+": zoomIn,
    "=": zoomIn,
    "-": () => zoom(scene, 2, scene.at),
    0: () => change({ from: scene.first, to: null }),
    p: () => goTo(scene, scene.lane.moment),
    Escape: () => change({ since: null, block: null }),
  };
}

/** @type {{column: number, isPan: boolean} | null} */
let drag = null;

/**
 * @param {number} left
 * @param {number} right
 */
function showCrosshair(left, right) {
  const crosshair = part("#crosshair");
  crosshair.hidden = false;
  crosshair.style.left = `${GUTTER + Math.min(left, right)}px`;
  crosshair.style.width = `${Math.abs(right - left)}px`;
}

/** @param {Timeline} timeline The one that is drawn now. */
export function listenTo(timeline) {
  const { scene, axis } = timeline;
  canvas.onpointerdown = (event) => {
    if (event.button !== 0) return;
    drag = { column: columnOf(timeline, event), isPan: event.shiftKey };
    canvas.setPointerCapture(event.pointerId);
    hideTooltip();
  };
  canvas.onpointermove = (event) => {
    const column = columnOf(timeline, event);
    if (drag?.isPan) {
      // A pixel may be less than an event, and then the distance adds up.
      if (Math.abs(drag.column - column) * (scene.to - scene.from) < axis.columns) return;
      pan(scene, (drag.column - column) / axis.columns);
      drag.column = column;
      return;
    }
    showCrosshair(drag?.column ?? column, column);
    if (!drag) hover(timeline, event);
  };
  canvas.onpointerup = (event) => {
    const ended = drag;
    drag = null;
    part("#crosshair").hidden = true;
    if (!ended || ended.isPan) return;
    const [left, right] = [ended.column, columnOf(timeline, event)].sort((a, b) => a - b);
    if (right - left < 4) click(timeline, event);
    else change({ since: edgeAt(timeline, left), at: edgeAt(timeline, right), block: null });
  };
  canvas.onpointerleave = canvas.onpointercancel = () => {
    drag = null;
    part("#crosshair").hidden = true;
    hideTooltip();
  };
  canvas.ondblclick = (event) => {
    const column = columnOf(timeline, event);
    const band = timeline.bandAt(column, event.offsetY);
    if (band) change({ from: band.begin, to: band.end + 1 });
    else zoom(scene, 0.25, timeline.profile.moments[column]);
  };
  canvas.onwheel = (event) => {
    // Until the timeline is chosen, the wheel scrolls the page. A pinch comes with ctrlKey.
    if (document.activeElement !== canvas && !event.ctrlKey) return;
    event.preventDefault();
    hideTooltip();
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      pan(scene, event.deltaX / axis.columns);
    } else {
      zoom(scene, 2 ** clamp(event.deltaY / 200, -1, 1), axis.momentAt(columnOf(timeline, event)));
    }
  };
  canvas.onkeydown = (event) => {
    const action = keyActions(timeline, event)[event.key];
    if (!action || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    action();
  };
  part("#zoom-in").onclick = () => zoom(scene, 0.5, scene.at);
  part("#zoom-out").onclick = () => zoom(scene, 2, scene.at);
  part("#zoom-all").onclick = () => change({ from: scene.first, to: null });
  part("#to-peak").onclick = () => goTo(scene, scene.lane.moment);
}
