// What the page reads of the API's answers. /openapi.json has them in full.

type Health = { training_workers: number; needs_key: boolean };
type Problem = { field: string; message: string; suggestion: string | null };

type Bound = number | (number | null)[] | null;
type Space =
  | { type: "box"; shape: number[]; low: Bound; high: Bound }
  | { type: "discrete"; n: number; start: number }
  | { type: "multi_discrete"; shape: number[]; nvec: number[]; start: number[] }
  | { type: "multi_binary"; shape: number[] }
  | { type: "tuple"; spaces: Space[] }
  | { type: "dict" | "agents"; spaces: Space[]; keys: string[] };
type Spaces = { observation_space: Space; action_space: Space };

type Schema = {
  $ref?: string;
  type?: string;
  anyOf?: Schema[];
  oneOf?: Schema[];
  enum?: unknown[];
  const?: unknown;
  default?: unknown;
  description?: string;
  minimum?: number;
  maximum?: number;
  items?: Schema;
  properties?: Record<string, Schema>;
};
type Preset = { environment: string; total_steps: number; hyperparameters: Record<string, unknown> };
type AlgorithmEntry = {
  id: string;
  title: string;
  needs_dataset: boolean;
  supports: string[];
  presets: Preset[];
  hyperparameters: Schema;
  text_hyperparameters: Schema | null;
  remote_hyperparameters: Record<string, unknown> | null;
};
type Environment = Spaces & {
  id: string;
  unavailable: string | null;
  max_episode_steps: number | null;
  kwargs: Record<string, unknown>;
  algorithms: string[];
};
type TextCatalogue = { available: boolean; models: string[]; environment: Schema };

type Evaluation = { metric: string; score: number; deterministic: boolean; kl: number | null };
type RemoteEnvironment = Spaces & { type: "remote"; has_masks: boolean };
type Job = Partial<Spaces> & {
  id: string;
  kind: string;
  name: string | null;
  status: string;
  status_reason: string | null;
  steps: number;
  total_steps: number;
  environment: { type: string; id?: string; kwargs?: object } | null;
  algorithm: string | null;
  hyperparameters?: Record<string, any>;
  dataset?: string | null;
  dataset_id?: string | null;
  init_from?: string | null;
  policy?: string | null;
  policy_id: string | null;
  experiment_id: string | null;
  evaluation: Evaluation | null;
  result?: Analysis | Estimate | null;
  backend: string | null;
  reproducible: boolean;
  created_at: string;
  started_at: string | null;
  finished_at: string | null;
};
type Point = { job_id: string; name: string; step: number; time: string; value: number | null };
type Sparkline = { name: string; steps: number[]; values: (number | null)[] };
type Finding = { severity: string; title: string; detail: string; advice: string };
type Simulator = { number: number; copies: number; steps: number; connected_at: string; seen_at: string };

type Sample = { prompt: string; text: string; reference: string | null; reward: number | null; deterministic: boolean };
type Checkpoint = {
  id: string;
  job_id: string | null;
  step: number;
  size: number;
  pruned: boolean;
  evaluation: Evaluation | null;
  greedy: Evaluation | null;
  sampled: Evaluation | null;
  samples: Sample[] | null;
  created_at: string;
};
/** A language model has `sampling`, and no spaces. */
type Policy = Checkpoint &
  Spaces & {
    type: string;
    name?: string | null;
    algorithm: string;
    environment: string | null;
    frames: number;
    masked: boolean;
    deterministic: boolean;
    sampling?: { max_new_tokens: number; temperature: number };
  };
type Episode = {
  seed: number;
  total_reward: number;
  ended: string;
  steps: { observation: unknown; action: unknown; reward: number; probabilities: number[] | null }[];
  frames: { step: number; image: string }[];
  steps_per_second: number;
  no_frames_reason: string | null;
};
type StateRow = { observation: number; probabilities: number[]; optimal: number[] | null; visits?: number };

type Estimator = { name: string } & Record<"variance" | "bias" | "largest_z" | "cosine" | "cosine_of_mean", number>;
type Analysis = {
  parameters: number;
  reference: { exact: boolean; episodes: number; norm: number };
  estimators: Estimator[];
  optimum: {
    value: number;
    policy_value: number;
    distance: number;
    probabilities: number[][] | null;
    policy_probabilities: number[][] | null;
  } | null;
};
type Interval = { value: number; low: number; high: number };
type Estimate = { supported: boolean; reason: string | null } & Record<
  "decisions" | "episodes" | "excluded_decisions" | "effective_sample_size" | "mean_weight",
  number
> &
  Record<"logged" | "ips" | "self_normalised" | "doubly_robust" | "improvement", Interval | null>;

type Dataset = Partial<Spaces> & {
  id: string;
  type: string;
  name: string | null;
  job_id: string | null;
  log?: { deployment: string } | null;
  rows: number;
  size: number;
  created_at: string;
  [columns: string]: any;
};

type Trial = {
  number: number;
  phase: string;
  status: string;
  job_id: string | null;
  seed: number;
  hyperparameters: Record<string, unknown>;
  steps: number;
  score: number | null;
  reason: string | null;
};
type Experiment = {
  id: string;
  name: string | null;
  status: string;
  error: string | null;
  environment: string | null;
  algorithm: string;
  seeds: number;
  search: { trials: number; space: Record<string, { type: string; log?: boolean }> } | null;
  progress: { planned: number; ended: number };
  trials: Trial[];
  winner: { trial: number; hyperparameters: Record<string, unknown>; search_score: number } | null;
  result: { metric: string; runs: number; iqm: number; interval: number[] | null; note: string | null } | null;
  created_at: string;
};

type Logging = Record<"exploration" | "reward_wait_seconds" | "default_reward" | "episode_seconds", number>;
type Deployment = Partial<Spaces> & {
  name: string;
  version: number;
  policy_id: string;
  trial: { policy_id: string; share: number } | null;
  previous: string[];
  keep_previous: number;
  logging: Logging | null;
  created_at: string;
  updated_at: string;
};
type Decision = {
  id: string;
  observation: unknown;
  action: unknown;
  propensity: number;
  reward: number | null;
  settled: boolean;
  created_at: string;
};
type Tally = { decisions: number; settled: number; rewarded: number; late: number; mean_reward: number | null };
