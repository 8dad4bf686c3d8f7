// What the C++ beside this folder writes into the page. A moment is named by how many events came before it.

/** A column of integers. */
type Column = Int32Array | Float64Array;
type OutlinePoint = [moment: number, live: number, reserved: number];

/** One device of one process, or its pinned host memory. */
interface Lane {
  device: number;
  /** Whether the trace's headline is about this lane. */
  reported: boolean;
  moment: number;
  /** That are live at the moment. */
  bytes: number;
  capacity: number | null;
  card: string;
  uuid: string;
  outline: OutlinePoint[];
  /** The peaks of the steps before the trace's range. */
  earlier: OutlinePoint[];
  footprint: [timeUs: number, highest: number, last: number][];
}

/** One trace. */
interface Run {
  name: string;
  rank: number;
  headline: string;
  notes: string[];
  oom_size: number | null;
  facts: Record<string, string | undefined>;
  range: [number, number];
  /** The moments whose blocks the page has, with both ends. */
  detail: [number, number] | null;
  end_us: number;
  lanes: Lane[];
}

interface MemoryReport {
  version: string;
  traces: Run[];
  focus: number;
  outlier: { index: number } | null;
  findings: { evidence: string; advice: string }[];
  remedies: { change: string; worth: string }[];
  shortfall: string;
  warnings: string[];
  caveats: string[];
  doubts: string[];
  category_names: string[];
  top_key: "module" | "line";
  top: { name: string; bytes: number; categories: number[] }[];
  parts: [name: string, bytes: number | null, detail: string][];
}

/** Its numbers are places in `texts` and `frames`. Stacks have the outermost call first. */
interface Site {
  line: number;
  source: number;
  operator: number;
  /** Without wrappers and native frames. */
  path: number[];
  frames: number[];
  forward: number[];
}

interface DetailHead {
  columns: { name: string; count: number; narrow: boolean; differences: boolean }[];
  tick_us: number;
  gaps: [begin: number, end: number][];
  failures: { moment: number; device: number; size: number; trial: boolean; line: string }[];
  heaps: { name: string; device: number; nested: boolean }[];
  texts: string[];
  frames: [name: number, source: number, isPython: number][];
  sites: Site[];
  /** By device, outside the detail. */
  overviews: Record<number, [moment: number, reserved: number, byCategory: number[]][] | undefined>;
}

/** A length is -1 for what never ends. */
type DetailColumns = Record<
  // By block, in order of birth
  | "born"
  | "used"
  | "pending"
  | "kind"
  | "place"
  // By place
  | "addresses"
  // By run of blocks that were born in one step
  | "birthRow"
  | "birthStep"
  // By kind
  | "size"
  | "rounding"
  | "heap"
  | "category"
  | "hasAddress"
  | "site"
  | "module"
  | "shape"
  | "name"
  | "holder"
  | "stream"
  // Each of the rest begins with the name of its list
  | `segment${"From" | "Lasts" | "Address" | "Size" | "Heap" | "Asleep" | "Use"}`
  | `step${"Begin" | "Name"}`
  | `span${"Begin" | "Lasts" | "Name"}`
  | `clock${"Event" | "Time"}`,
  Column
>;
