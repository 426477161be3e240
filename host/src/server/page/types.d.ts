// The fields of the API's replies that the page uses. `api/openapi.json` describes them.

export interface JobSummary {
  name: string;
  state: string;
  operation: string | null;
  version: number;
  records: number;
  errors: number;
  waiting: number;
  records_per_second: number;
  restarts: number;
  restarts_in_seconds: number | null;
  failure: { at: string; cause: string; version: number } | null;
  warnings: { node: string; message: string }[];
}

export interface JobStatus extends JobSummary {
  previous_version: number | null;
  plugins: string[];
  graph: Graph;
  report: { nodes: NodeReport[]; progress: number | null; plugin_bytes: number } | null;
  totals: NodeCounts[];
  rates: { out: number; errors: number; backpressure: number; time_share: number }[];
  recent_errors: ErrorRecord[];
  last_log_number: number;
}

export interface Graph {
  nodes: { name: string; group: string; caption: string }[];
  edges: { from: number; to: number; port: string; is_control: boolean }[];
}

export type NodeCounts = Record<
  "in" | "out" | "errors" | "controls" | "late" | "dropped" | "retries" | "timeouts" | "fallbacks",
  number
>;

export interface NodeReport {
  name: string;
  waiting: number;
  lag: number | null;
  busy_seconds: number;
  shares_time_with: string | null;
  state_keys: number;
  state_memory_bytes: number;
  latency_ms: { p99: number } | null;
  outage: { seconds: number; cause: string } | null;
  watermark: WatermarkReport | null;
}

export interface WatermarkReport {
  time: string | null;
  held_by: { node: string; split: string | null; cause: string } | null;
  next_timer: string | null;
  stalled_seconds: number | null;
  splits: {
    source: string;
    name: string;
    watermark: string | null;
    state: string;
    seconds_since_record: number | null;
  }[];
  split_count: number;
}

export interface ErrorRecord {
  at: string;
  node: string;
  cause: string;
  /** `source`, `input`, and one number that is named by its unit. */
  position: Record<string, unknown>;
  key: unknown;
  time: string | null;
  payload: unknown;
}

export type Measure = "read" | "controls" | "errors" | "waiting" | "plugin_load";
export type Sample = Record<Measure | "seconds_ago", number>;

export interface LogLine {
  number: number;
  at: string;
  level: string;
  message: string;
}

export interface PluginInfo {
  name: string;
  bytes: number;
  uploaded_at: string;
  functions: string[];
  used_by: string[];
}

export interface SavepointInfo {
  name: string;
  created_at: string | null;
  checkpoint: number | null;
  bytes: number;
}

export interface TapEvent {
  kind: string;
  key: unknown;
  value: unknown;
  omitted_bytes?: number;
}

export interface Updated {
  from_version: number;
  version: number;
  changes: string[];
  notices?: string[];
}

export interface StateLoss {
  discard: string[];
  drop_fields: string[];
}

/** What `main.js` shows for one route. It calls `refresh` periodically, and `close` when the route changes. */
export interface View {
  elements: Node[];
  refresh: () => Promise<void>;
  close?: () => void;
}

export type Child = Node | string | false | null | undefined;
