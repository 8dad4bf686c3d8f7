// Draws the timeline.
import { GUTTER, Pen } from "#canvas.js";
import { GREY } from "#colouring.js";
import { part } from "#dom.js";
import { count, size, UNNAMED } from "#format.js";
import { Memo } from "#memo.js";
import { Axis, Origin, Profile } from "#profile.js";
import { clamp, lastUpTo } from "#sorted.js";
import { state } from "#state.js";

/** @import { Detail } from "#detail.js" */
/** @import { Scene } from "#scene.js" */
/** @typedef {{name: string, begin: number, end: number, left: number, right: number, row: number}} Band */

const BAND_HEIGHT = 16;
const SPAN_ROWS = 2;
// Thinner blocks, in pixels, are drawn only as part of their group.
export const LEAST_BLOCK_HEIGHT = 2;
const MOST_BLOCK_COLUMNS = 4e6;

/** @type {HTMLCanvasElement} */
export const canvas = part("#timeline");

/** @type {Memo<Profile>} */
const lastProfile = new Memo();

/**
 * The steps in the first row, and below them the regions and ranges that are wide enough to see.
 * @param {Scene} scene
 * @param {Axis} axis
 */
function listBands({ detail, from, to, last }, axis) {
  const { stepBegin, stepName, spanBegin, spanLasts, spanName } = detail.columns;
  /** @type {(name: number, begin: number, end: number, row: number) => Band} */
  const band = (name, begin, end, row) => {
    const [left, right] = [begin, end].map((moment) => clamp(axis.columnOf(moment), 0, axis.columns));
    return { name: detail.head.texts[name], begin, end, left, right, row };
  };
  const bands = [];
  for (let step = Math.max(0, lastUpTo(stepBegin, from)); stepBegin[step] < to; ) {
    const made = band(stepName[step], stepBegin[step], stepBegin[step + 1] ?? last, 0);
    bands.push(made);
    // Of steps that are too narrow for a name, only some are shown.
    step = Math.max(
      step + 1,
      made.right - made.left < 20 && made.left > 0 ? lastUpTo(stepBegin, axis.momentAt(made.left + 90)) : 0,
    );
  }
  const rowEnds = Array(SPAN_ROWS).fill(-1);
  const leastEvents = axis.isTime ? 0 : (3 * (to - from)) / axis.columns;
  for (let span = 0; spanBegin[span] < to; ++span) {
    const [begin, end] = [spanBegin[span], spanBegin[span] + spanLasts[span]];
    if (end <= from || end - begin < leastEvents || axis.columnOf(end) - axis.columnOf(begin) < 3) continue;
    const row = rowEnds.findIndex((rowEnd) => rowEnd <= begin);
    if (row < 0) continue;
    rowEnds[row] = end;
    bands.push(band(spanName[span], begin, end, row + 1));
  }
  return bands;
}

export class Timeline {
  /** @param {Scene} scene */
  constructor(scene) {
    this.scene = scene;
    this.pen = new Pen(canvas);
    const columns = Math.max(1, this.pen.width - GUTTER);
    const inputs = [scene.mask, scene.colouring, scene.from, scene.to, columns, state.axis, state.changes];
    this.profile = lastProfile.of(
      inputs,
      () => new Profile(scene, new Axis(scene, state.axis === "time", columns), state.changes),
    );
    this.axis = this.profile.axis;
    this.bands = listBands(scene, this.axis);
    this.top = BAND_HEIGHT * (scene.detail.columns.spanBegin.length ? 1 + SPAN_ROWS : 1) + 16;
    this.bottom = this.pen.height - 20;

    const { totals, reserved, isWhole } = this.profile;
    const used = Math.max(1, ...totals, ...(isWhole ? reserved : []));
    // A nearly empty device would leave nothing to see.
    const capacity = scene.lane.capacity ?? Infinity;
    this.showsCapacity = isWhole && capacity < 2.5 * used;
    this.highest = Math.max(used * 1.03, this.showsCapacity ? capacity : 0);
  }

  /** @param {number} bytes */
  yOf(bytes) {
    return this.bottom - (bytes / this.highest) * (this.bottom - this.top);
  }

  /** @param {number} bytes */
  heightOf(bytes) {
    return this.bottom - this.yOf(bytes);
  }

  /**
   * @param {number} column
   * @param {number} y
   */
  bandAt(column, y) {
    const row = Math.floor(y / BAND_HEIGHT);
    return this.bands.find(
      (band) => band.row === row && band.name && band.left <= column && column < band.right,
    );
  }

  /**
   * @param {number} column
   * @param {number} y
   */
  blockAt(column, y) {
    let bytes = 0;
    return this.profile.stackAt(this.scene, column).find((block) => {
      bytes += this.scene.detail.sizeOf(block);
      return this.yOf(bytes) <= y && y <= this.bottom;
    });
  }

  draw() {
    const { pen, profile, scene } = this;
    const { columns } = this.axis;
    if (profile.isWhole)
      pen.area(pen.inks.panel, columns, (column) => this.yOf(profile.reserved[column]), this.bottom);
    pen.byteAxis(this.highest, (bytes) => this.yOf(bytes));
    this.drawGroups();
    this.drawUnknown();
    if (profile.isWhole)
      pen.steps(pen.inks.quiet, columns, (column) => this.yOf(profile.reserved[column] || Number.NaN));
    const { capacity } = scene.lane;
    if (capacity !== null && this.showsCapacity) pen.capacity(capacity, this.yOf(capacity));
    else if (capacity !== null && profile.isWhole)
      pen.text(`↑ capacity ${size(capacity)}`, GUTTER + 4, this.top + 5, { halo: true });
    this.drawBands();
    this.drawTicks();
    this.drawMarks();
  }

  drawGroups() {
    const { pen, profile, scene } = this;
    const { columns } = this.axis;
    let reached = new Float64Array(columns);
    const floors = profile.bytes.map((bytes) => {
      const floor = reached;
      reached = floor.map((below, column) => below + bytes[column]);
      return floor;
    });
    const { totals } = profile;
    pen.area(
      GREY,
      columns,
      (column) => (totals[column] > reached[column] ? this.yOf(totals[column]) : this.bottom),
      this.bottom,
    );
    for (let group = floors.length - 1; group >= 0; --group) {
      const bytes = profile.bytes[group];
      const yOf = (/** @type {number} */ column) =>
        bytes[column] ? this.yOf(floors[group][column] + bytes[column]) : this.bottom;
      pen.area(scene.colouring.colours[group], columns, yOf, this.bottom);
    }
    this.drawBlocks(floors);
  }

  /** @param {Float64Array[]} floors By group and column. Each block raises them. */
  drawBlocks(floors) {
    const { pen, profile, scene } = this;
    if (profile.streaks.reduce((sum, { begin, end }) => sum + end - begin, 0) > MOST_BLOCK_COLUMNS) return;
    let shade = 0;
    for (const { block, begin, end } of profile.streaks) {
      const floor = floors[scene.groupOf(block)];
      const bytes = scene.detail.sizeOf(block);
      for (let column = begin; column < end; ++column) floor[column] += bytes;
      const height = this.heightOf(bytes);
      const isChosen = block === scene.block;
      if (!isChosen && (height < LEAST_BLOCK_HEIGHT || end - begin < 4)) continue;

      shade = (shade + 1) % 3;
      let widest = { x: 0, y: 0, width: 0 };
      for (let left = begin, right = left + 1; left < end; left = right++) {
        if (profile.origins[left] !== Origin.blocks) continue;
        const y = this.yOf(floor[left]);
        while (
          right < end &&
          profile.origins[right] === Origin.blocks &&
          Math.abs(this.yOf(floor[right]) - y) < 0.5
        )
          ++right;
        const [x, width] = [GUTTER + left, right - left];
        if (isChosen) pen.box(pen.inks.ink, [x, y, width, Math.max(2, height)], 0.8);
        else pen.box("#fff", [x, y, width, height], 0.14 * shade);
        if (height > 2 * LEAST_BLOCK_HEIGHT) pen.box("#000", [x, y, width, 1], 0.25);
        if (width > widest.width) widest = { x, y, width };
      }
      if (height < 13 || widest.width < 60) continue;
      const style = { colour: pen.inks.ink, room: widest.width - 6, halo: true };
      pen.text(
        `${size(bytes)} ${shortName(scene.detail, block)}`,
        widest.x + 3,
        widest.y + height / 2,
        style,
      );
    }
  }

  /** Veils the columns whose blocks the page does not have. */
  drawUnknown() {
    const { pen, profile } = this;
    const labels = {
      [Origin.nothing]: "no detail",
      [Origin.overview]: "overview only",
      [Origin.stepPeak]: "each step's peak only",
      [Origin.gap]: "events are missing",
    };
    for (let begin = 0, end = 1; begin < this.axis.columns; begin = end++) {
      const origin = profile.origins[begin];
      while (profile.origins[end] === origin) ++end;
      if (origin === Origin.blocks) continue;
      pen.box(
        origin === Origin.gap ? pen.inks.alarm : pen.inks.paper,
        [GUTTER + begin, this.top, end - begin, this.bottom - this.top],
        0.35,
      );
      pen.text(labels[origin], GUTTER + (begin + end) / 2, this.bottom - 12, {
        colour: pen.inks.ink,
        align: "center",
        room: end - begin,
        halo: true,
      });
    }
  }

  drawBands() {
    const { pen } = this;
    this.bands.forEach(({ name, left, right, row }, place) => {
      const y = row * BAND_HEIGHT;
      const next = this.bands[place + 1];
      const room = (row === 0 ? (next?.row === 0 ? next.left : this.axis.columns) : right) - left - 5;
      if (name)
        pen.box(
          row ? pen.inks.accent : pen.inks.quiet,
          [GUTTER + left, y, Math.max(1, right - left - 1), BAND_HEIGHT - 1],
          0.18,
        );
      if (row === 0 && left > 0) pen.box(pen.inks.ink, [GUTTER + Math.round(left), 0, 1, this.bottom], 0.18);
      pen.text(room < 50 ? name.replace("step ", "") : name, GUTTER + left + 4, y + BAND_HEIGHT / 2, {
        colour: pen.inks.ink,
        room,
      });
    });
  }

  drawTicks() {
    const { pen, axis } = this;
    const origin = axis.isTime ? this.scene.detail.timeOf(0) : 0;
    const least = Math.max(1, (axis.length * 110) / axis.columns);
    const power = 10 ** Math.floor(Math.log10(least));
    const stride = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
    const first = Math.ceil((axis.low - origin) / stride);
    for (let tick = 0; tick <= axis.length / stride; ++tick) {
      const value = (first + tick) * stride;
      const x = GUTTER + ((value + origin - axis.low) / axis.length) * axis.columns;
      pen.box(pen.inks.quiet, [Math.round(x), this.bottom, 1, 4]);
      if (x < pen.width - 30)
        pen.text(axis.isTime ? `${value / 1e6} s` : count(value), x, this.bottom + 12, { align: "center" });
    }
  }

  drawMarks() {
    const { pen, scene, axis } = this;
    const xOf = (/** @type {number} */ moment) =>
      Math.round(GUTTER + clamp(axis.columnOf(moment), 0, axis.columns - 2));
    const isInView = (/** @type {number} */ moment) => scene.from <= moment && moment < scene.to;
    /** @type {(moment: number, label: string, colour: string, y: number) => void} */
    const mark = (moment, label, colour, y) => {
      const x = xOf(moment);
      pen.box(colour, [x, this.top, 1, this.bottom - this.top]);
      const isAtEdge = x > pen.width - 130;
      pen.text(label, x + (isAtEdge ? -7 : 7), y, { colour, align: isAtEdge ? "right" : "left", halo: true });
    };
    const failures = scene.detail.head.failures.filter(
      ({ device, moment }) => device === scene.lane.device && isInView(moment),
    );
    failures.forEach(({ moment, size: bytes, trial }, place) => {
      const hasRoom = place + 1 === failures.length || xOf(failures[place + 1].moment) - xOf(moment) > 260;
      const label = `${trial ? "trial" : "OOM"}: ${size(bytes)}`;
      mark(moment, hasRoom ? label : "", trial ? pen.inks.quiet : pen.inks.alarm, this.top - 8);
    });
    const { moment } = scene.lane;
    if (isInView(moment) && !failures.some((failure) => failure.moment === moment))
      mark(moment, "peak", pen.inks.quiet, failures.length > 0 ? this.top + 10 : this.top - 8);

    if (scene.since !== null)
      pen.box(
        pen.inks.ink,
        [xOf(scene.since), this.top, xOf(scene.at) - xOf(scene.since), this.bottom - this.top],
        0.18,
      );
    if (!isInView(scene.at)) return;
    pen.box(pen.inks.ink, [xOf(scene.at), this.top - 4, 1, this.bottom - this.top + 8]);
    pen.box(pen.inks.ink, [xOf(scene.at) - 3, this.top - 6, 7, 5]);
  }
}

/**
 * @param {Detail} detail
 * @param {number} block
 */
function shortName(detail, block) {
  const [name, shape] = [detail.textOf("name", block), detail.textOf("shape", block)];
  if (name !== UNNAMED) return name;
  return shape === UNNAMED ? detail.textOf("line", block) : shape;
}
