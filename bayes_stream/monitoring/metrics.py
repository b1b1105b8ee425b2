"""The table of metrics. The exporter and docs/monitoring.md both follow it."""

from typing import NamedTuple

PREFIX = "bayes_stream_"


class Metric(NamedTuple):
    name: str  # a counter's ends in _total
    field: str  # of a report
    help: str
    label: str | None = None  # besides `key`
    weight: str | None = None  # if not to be summed past a cap, the field to average it by
    unit: float = 1.0  # of the field


def _score(name: str, field: str, help: str, weight: str = "scored") -> list[Metric]:
    return [
        Metric(name, field, f"{help}, over all time.", weight=weight),
        Metric(f"recent_{name}", f"recent_{field}", f"{help}, recently.", weight=weight),
    ]


PLAIN = [
    Metric("records_total", "records", "Records predicted."),
    Metric("labels_total", "labels", "Labels that met their record."),
    Metric("scored_total", "scored", "Predictions compared with their label."),
    Metric("correct_total", "correct", "Predictions that were right."),
    Metric("delayed_labels_total", "delayed_labels", "Labels that came after their record."),
    Metric("corrections_total", "corrections", "Labels that replaced another, or took it back."),
    Metric("reviews_total", "reviews", "Predictions sent to review."),
    Metric("duplicates_total", "duplicates", "Records and labels that came again."),
    Metric("reused_ids_total", "reused_ids", "Records that had the id of a different one."),
    Metric("late_events_total", "late_events", "Events that missed their turn in time order."),
    Metric("expired_records_total", "expired_records", "Records that gave up on a label."),
    Metric("expired_labels_total", "expired_labels", "Labels that gave up on their record."),
    Metric("evicted_words_total", "evicted_words", "Words removed by the memory cap."),
    Metric("pending_records", "pending_records", "Records that wait for a label."),
    Metric("pending_labels", "pending_labels", "Labels that wait for their record."),
    Metric(
        "label_lag_records",
        "label_lag",
        "Records between one and its label, recently.",
        weight="labels",
    ),
    Metric(
        "label_delay_seconds",
        "label_delay_ms",
        "Event time until a label, recently.",
        weight="labels",
        unit=1e-3,
    ),
    Metric("records_since_label", "since_label", "Records since the last label.", weight="records"),
    Metric("state_bytes", "state_bytes", "Memory taken by the model and what it remembers."),
    *_score("accuracy_ratio", "accuracy", "Share of predictions that were right"),
    *_score("majority_accuracy_ratio", "majority_accuracy", "Accuracy of the commonest class"),
    *_score("repeat_accuracy_ratio", "repeat_accuracy", "Accuracy of repeating the last label"),
    *_score("macro_f1_ratio", "macro_f1", "Mean F1 of the classes"),
    *_score("micro_f1_ratio", "micro_f1", "F1 of all tags together"),
    *_score("log_loss", "log_loss", "Mean of -ln p(label)"),
    *_score("calibration_error_ratio", "calibration_error", "Gap from confidence to accuracy"),
    *_score("mean_absolute_error", "mean_absolute_error", "Mean distance from mean to label"),
    *_score("coverage_ratio", "coverage", "Share of labels within the 95% interval"),
    *_score("estimated_accuracy_ratio", "estimated_accuracy", "Mean confidence", "records"),
    *_score(
        "unseen_words_ratio", "unseen_share", "Share of a record's words never seen", "records"
    ),
]
TIMES = [
    Metric("last_event_timestamp_seconds", "event_time", "The latest time on a record."),
    Metric("last_commit_timestamp_seconds", "written_at", "When the key was last reported."),
]
COUNTED = [
    Metric("rejected_total", "rejects", "Records and labels rejected.", "reason"),
    Metric("drift_alarms_total", "alarms", "Changes for the worse, or in the input.", "signal"),
]
BY_CLASS = [
    Metric("class_labels_total", "labels", "Scored labels of the class.", "class"),
    Metric("recent_precision_ratio", "recent_precision", "Precision, recently.", "class", "labels"),
    Metric("recent_recall_ratio", "recent_recall", "Recall, recently.", "class", "labels"),
    Metric("recent_predicted_ratio", "recent_predicted_share", "Share of predictions.", "class"),
]
POSTERIOR = Metric("posterior_ratio", "posterior", "Probability of the hypothesis.", "hypothesis")
BY_ARM = [
    Metric("arm_trials", "trials", "Trials that the arm has had.", "arm"),
    Metric("arm_rate", "rate", "The mean outcome of the arm's trials.", "arm", "trials"),
    Metric("arm_best_ratio", "chance_best", "The chance that the arm is best.", "arm"),
]
BY_NAME = [
    POSTERIOR,
    Metric(
        "field_missing_ratio", "missing", "Share of recent records without it.", "field", "records"
    ),
]
FIELD_ALARMS = Metric("field_alarms_total", "field_alarms", "Changes in the field.", "field")
DECIDED = Metric("decided", "decided", "1 for the decision, once there is one.", "decision")
TO_COMMIT = Metric("event_to_commit_seconds", "", "From the key's latest event to its last commit.")
# These have no `key` label.
KEYS = Metric("keys", "", "Keys that have a model.")
BACKLOG = Metric("backlog_bytes", "backlog", "Of a local job's files, not yet committed.")
COMMIT = Metric("commit_duration_seconds", "took", "Of a local job's last commit.")
OF_THE_JOB = [KEYS, BACKLOG, COMMIT]
ALL = [*PLAIN, *TIMES, *COUNTED, *BY_CLASS, *BY_ARM, *BY_NAME, *OF_THE_JOB]
ALL += FIELD_ALARMS, DECIDED, TO_COMMIT
