// The page's own types, for the JSDoc comments in static/.

type Child = Node | string | number | false | null | undefined | Child[];
type Props = Record<string, any>;
type Tone = "good" | "warn" | "bad" | "busy" | "idle";
type QueryValue = string | number | boolean | null | undefined;
type Query = Record<string, QueryValue | QueryValue[]>;

/** One showing of a view. The signal aborts when the user leaves it. */
type Visit = { id: string; tab: string; query: URLSearchParams; signal: AbortSignal };
/** Fills the root, and resolves once it has its first data. */
type View = (root: HTMLElement, visit: Visit) => Promise<void>;
type JobPart = { element: HTMLElement; show(job: Job): unknown };
type JobTab = (job: Job, visit: Visit) => JobPart | Promise<JobPart>;
type PolicyTab = (policy: Policy, visit: Visit) => Child | Promise<Child>;

/** `job` is null if it has been deleted. */
type Change = { id: string; job: Job | null };
type ServerEvent = { id: string; type: string; data: any };

type Column<T> = { title: string; cell(row: T): Child; style?: string; sort?: string; help?: string };
type Sorting = { by: string; order: string; change(by: string): void };

type Series = { x: number[]; y: (number | null)[] };
/** Runs that are drawn as one line or band. */
type Group = { label: string; jobs: Job[] };
type CurveOptions = { x: string; smoothing: number; from: number | null; to: number | null };
/** Plotly's traces, and what to add to the usual axes and layout. */
type Figure = { traces: object[]; x?: object; y?: object; layout?: object; note?: string };

type FieldOptions = {
  label?: Child;
  help?: string;
  value?: unknown;
  /** How its text is read: trimmed, as typed, or as a value. */
  as?: "text" | "exact" | "json" | "whole" | "list";
  /** Value and label of each. */
  choices?: string[][];
  suggestions?: string[][];
  lines?: number;
  [attribute: string]: unknown;
};

/** The form for a new job, and all that it is built from. */
type Draft = {
  mode: string;
  runs: string;
  values: Record<string, any>;
  api: any;
  algorithms: AlgorithmEntry[];
  environments: Environment[];
  datasets: Dataset[];
  policies: string[][];
  text: TextCatalogue | null;
  /** Reads the form, changes the values and builds it again. */
  edit(change?: (values: Record<string, any>) => unknown): void;
};
