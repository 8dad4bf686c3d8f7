// Which blocks a search leaves. docs/explorer.md gives its syntax.
import { UNNAMED } from "#format.js";

/** @import { Detail, Field } from "#detail.js" */
/** @typedef {(kind: number) => boolean} KindTest */

/** @type {Field[]} */
const FIELDS = ["module", "line", "operator", "shape", "holder", "name", "category", "heap"];
const TERM = new RegExp(`(-?)(?:(${FIELDS.join("|")}|frame)([:=]))?(?:"((?:[^"]|"")*)"?|(\\S+))`, "gi");
const SIZE_BOUND = /^([<>])(=?)(\d+(?:\.\d+)?)([kmgt]?)(?:i?b)?$/;

/**
 * The search for just the blocks that have this value.
 * @param {string} field
 * @param {string} text
 */
export const exactly = (field, text) =>
  `${field === "layers" ? "module" : field}="${text.replaceAll('"', '""')}"`;

/**
 * The query without the term if it has it, or else with the term in place of its negation.
 * @param {string} query
 * @param {string} term
 */
export function toggled(query, term) {
  const terms = Array.from(query.matchAll(TERM), ([whole]) => whole);
  const others = terms.filter((one) => one !== term && one !== `-${term}`);
  return (terms.includes(term) ? others : [...others, term]).join(" ");
}

/**
 * @param {(code: number) => boolean} test
 * @returns {(code: number) => boolean}
 */
function askedOnce(test) {
  /** @type {(boolean | undefined)[]} */
  const answers = [];
  return (code) => (answers[code] ??= test(code));
}

/**
 * @param {Detail} detail
 * @param {string} field Empty for all but native frames and wrappers.
 * @param {(text: string) => boolean} matches
 * @returns {KindTest}
 */
function textTest(detail, field, matches) {
  const { texts, frames, sites } = detail.head;
  const fields = FIELDS.filter((name) => !field || name === field);
  if (fields.includes("module")) fields.push("layers");
  const tests = fields.map((name) => {
    const { codeOf, textOf } = detail.field(name);
    const test = askedOnce((code) => (field !== "" || textOf(code) !== UNNAMED) && matches(textOf(code)));
    return (/** @type {number} */ kind) => test(codeOf(kind));
  });
  if (!field || field === "frame") {
    const inFrame = askedOnce((frame) => matches(texts[frames[frame][0]]));
    const inSite = askedOnce((place) => {
      const site = sites[place];
      return field
        ? [...site.frames, ...site.forward].some(inFrame)
        : site.path.some(inFrame) || matches(texts[site.source]);
    });
    tests.push((kind) => inSite(detail.columns.site[kind]));
  }
  return (kind) => tests.some((test) => test(kind));
}

/**
 * @param {Detail} detail
 * @param {string[]} bound A match of SIZE_BOUND.
 * @returns {KindTest}
 */
function sizeTest(detail, [, sign, orEqual, number, unit]) {
  const limit = Number(number) * 1024 ** (unit ? "kmgt".indexOf(unit) + 1 : 0);
  const sizes = detail.columns.size;
  return (kind) => (sizes[kind] === limit ? orEqual !== "" : sizes[kind] > limit === (sign === ">"));
}

/**
 * By block: 1 for those of the device that match.
 * @param {Detail} detail
 * @param {number} device
 * @param {string} query
 */
export function searchMask(detail, device, query) {
  const { kind: kindOf, heap } = detail.columns;
  const byHeap = detail.head.heaps.map((one) => Number(one.device === device));
  const byKind = new Uint8Array(detail.kinds);
  for (let kind = 0; kind < byKind.length; ++kind) byKind[kind] = byHeap[heap[kind]];
  const addresses = [];
  for (const [, minus, field = "", relation, quoted, bare] of query.matchAll(TERM)) {
    const exact = quoted?.replaceAll('""', '"') ?? bare;
    const text = exact.toLowerCase();
    const isWanted = minus === "";
    const isPlain = !field && quoted === undefined;
    if (isPlain && /^0x[\da-f]+$/.test(text)) {
      addresses.push({ address: Number(text), isWanted });
      continue;
    }
    const bound = isPlain && SIZE_BOUND.exec(text);
    const test = bound
      ? sizeTest(detail, bound)
      : textTest(detail, field.toLowerCase(), (value) =>
          relation === "=" ? value === exact : value.toLowerCase().includes(text),
        );
    for (let kind = 0; kind < byKind.length; ++kind) {
      if (byKind[kind] && test(kind) !== isWanted) byKind[kind] = 0;
    }
  }

  const mask = new Uint8Array(detail.blocks);
  for (let block = 0; block < mask.length; ++block) mask[block] = byKind[kindOf[block]];
  for (const { address, isWanted } of addresses) {
    for (let block = 0; block < mask.length; ++block) {
      const offset = address - detail.addressOf(block);
      if ((offset >= 0 && offset < detail.sizeOf(block)) !== isWanted) mask[block] = 0;
    }
  }
  return mask;
}
