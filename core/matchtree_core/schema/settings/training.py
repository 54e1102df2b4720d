from typing import Annotated, Literal

from pydantic import BaseModel, Field

ScorerName = Literal["sequence", "attention-dnn", "dnn", "product-dnn", "hierarchical-softmax"]
Objective = Literal["auto", "next-event", "next-period"]
Preset = Literal["best", "paper"]
TagModelName = Literal["dspr", "hdlpr", "hdlpr-ns"]
TreeKind = Literal["learnt", "category", "random"]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class TrainingSettings(BaseModel):
    scorer: ScorerName = Field("sequence", description="The network that scores the tree's nodes.")
    objective: Objective = Field(
        "auto",
        description="Predict each user's next event, or all that they do in the next period. "
        "`auto` picks from the log.",
    )
    period_days: int = Field(7, ge=1, le=365, description="Length of the period for `next-period`.")
    type_weights: dict[str, Weight] = Field(
        default_factory=dict,
        description='Weight of each event type as a target, as JSON: `{"purchase": 5, "view": 0.5}`. '
        "Other types weigh 1, and a dislike is never a target.",
    )
    live_signals: bool = Field(
        True, description="Learn trend and repeat signals, and add them to the scorer."
    )
    rescorer: bool = Field(
        True,
        description="Learn a re-scorer for the items found, and keep it if it helps. It needs live signals.",
    )
    text_encoder: str | None = Field(
        None,
        description="A sentence-transformers model, by name or folder, that also reads the items' text. "
        "It takes the `text` extra.",
    )
    preset: Preset = Field("best", description="`paper` trains exactly the published recipes.")
    tree: TreeKind = Field(
        "learnt", description="`learnt` relearns the tree between rounds; the others keep their first tree."
    )
    branching: int | None = Field(
        None, ge=2, le=1024, description="Children of each node. Unset, the scorer chooses."
    )
    epochs: float | None = Field(
        None,
        gt=0,
        le=10_000,
        description="Passes over the events, before the refit's one or more. Unset, the scorer chooses.",
    )
    beam_overlap: float = Field(
        0.99,
        gt=0,
        le=1,
        description="Share of the exhaustive top 200 that the model's beam must find. Less is faster.",
    )
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds every random choice in training.")
    tag_model: TagModelName = Field("hdlpr-ns", description="The model behind `/v1/candidates/tags`.")
    min_tag_uses: int = Field(5, ge=1, description="Tags used less often are left out of the tag model.")
    train_window: int = Field(10_000_000, ge=1, description="Training reads this many of the newest events.")
    shard_events: int = Field(
        2_000_000, ge=1000, description="Training holds about this many events in memory at a time."
    )
    worker_timeout_s: float = Field(
        120,
        gt=0,
        le=600,
        description="Seconds of silence after which a process of `torchrun` counts as lost.",
    )
    train_every_s: float = Field(3600, gt=0, description="Seconds between scheduled training runs.")
    versions_kept: int = Field(
        10, ge=1, description="The scheduled trainer prunes all but this many versions, and those in use."
    )


RECIPE_FIELDS = set(TrainingSettings.model_fields) - {
    "train_window",
    "shard_events",
    "worker_timeout_s",
    "train_every_s",
    "versions_kept",
}
"""The settings that shape a model. Each version records them."""
