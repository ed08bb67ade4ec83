"""`PatchDetector`: a function of its exemplars and of their records in the training state."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from shiftgraph.methods.training_state.hashing import NO_HASH
from shiftgraph.patches.exemplars import Coreset, PatchExemplars
from shiftgraph.patches.scoring import (
    DefectSignatures,
    MemoryBank,
    average_nearest,
    compute_held_out_distances,
)
from shiftgraph.patches.settings import PatchSettings

NO_BANK = -1


class PatchInspection(NamedTuple):
    """What a detector found in one image.

    A patch has two scores: its distance, and that plus its response to the signatures. Each has
    its own threshold, so that labelling a defect cannot hide another kind.
    """

    scores: np.ndarray  # (grid_height, grid_width, 2)
    class_mask: np.ndarray  # (n_classes,): the class of a known defect at the peak, or zeros


@dataclass(frozen=True, eq=False)
class PatchDetector:
    """Finds small regions that no image of the normal class has, with a memory bank per domain.

    Attributes:
        normal_class: The class that the others are deviations from.
        settings: The constants of the fit.
        coresets: Each exemplar's representative patches, by the embedding hash of its record.
        keys: The key in `coresets` of each exemplar, shape (n_exemplars,), like `bank_domains`.
        bank_domains: The index of the domain whose bank has the exemplar, or `NO_BANK`.
        held_out_scores: Each exemplar's two highest cross-validated patch scores, of shape
            (n_exemplars, 2). NaN at a domain that has no bank.
        signatures: Patches that characterise the labelled defects. They apply at every domain.
    """

    normal_class: str
    settings: PatchSettings
    coresets: Mapping[int, Coreset]
    keys: np.ndarray
    bank_domains: np.ndarray
    held_out_scores: np.ndarray
    signatures: DefectSignatures
    _banks: dict[int, MemoryBank] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def fit(cls, exemplars: PatchExemplars, normal_class: str, settings: PatchSettings) -> Self:
        """Build and cross-validate each domain's bank. `exemplars` must not be empty."""
        records, keys = exemplars.records, exemplars.records.embedding_hashes
        tokens = np.stack([exemplars.coresets[key].tokens for key in keys.tolist()])
        is_normal = records.get_label_names() == normal_class
        group_ids = np.where(records.group_hashes == NO_HASH, keys, records.group_hashes)
        bank_domains = np.full(len(keys), NO_BANK)
        distances = np.full(tokens.shape[:2], np.nan, np.float32)
        for domain_index in np.unique(records.domain_indices):
            in_domain = records.domain_indices == domain_index
            in_bank = in_domain & is_normal
            if in_bank.sum() < settings.min_normal_images:
                continue
            bank_domains[in_bank], bank = domain_index, MemoryBank(tokens[in_bank])
            distances[in_bank] = compute_held_out_distances(
                bank, tokens[in_bank], group_ids[in_bank], settings
            )
            for index in np.flatnonzero(in_domain & ~is_normal):
                image_distances = bank.compute_image_distances(tokens[index].astype(np.float32))
                distances[index] = average_nearest(image_distances, settings.neighbour_count)

        defects = np.flatnonzero(~is_normal & ~np.isnan(distances[:, 0]))
        normals = np.flatnonzero(bank_domains != NO_BANK)
        class_masks = records.label_indices[defects, None] == np.arange(len(records.classes))
        signatures = DefectSignatures.fit(
            tokens[defects, distances[defects].argmax(axis=1)].astype(np.float32),
            class_masks.astype(np.float32),
            [tokens[index] for index in normals],
            float(distances[normals].std()) if len(normals) else 0,
            settings,
        )
        responses = np.stack([signatures.compute_scores(coreset) for coreset in tokens])
        scores = np.stack([distances, distances + responses], axis=-1).max(axis=1)
        return cls(
            normal_class, settings, exemplars.coresets, keys, bank_domains, scores, signatures
        )

    def get_bank(self, domain_index: int) -> MemoryBank:
        """Return the bank of a domain in `bank_domains`, building it on first use."""
        if domain_index not in self._banks:
            keys = self.keys[self.bank_domains == domain_index].tolist()
            coresets = np.stack([self.coresets[key].tokens for key in keys])
            self._banks[domain_index] = MemoryBank(coresets)
        return self._banks[domain_index]

    def inspect(self, tokens: np.ndarray, domain_index: int) -> PatchInspection:
        """Score one image's tokens, of shape (grid_height, grid_width, n_features)."""
        flat_tokens = tokens.reshape(-1, tokens.shape[-1])
        image_distances = self.get_bank(domain_index).compute_image_distances(flat_tokens)
        distances = average_nearest(image_distances, self.settings.neighbour_count)
        scores = distances + self.signatures.compute_scores(flat_tokens)
        peak = scores.argmax()
        class_mask = self.signatures.match_class(flat_tokens[peak], distances[peak])
        both_scores = np.stack([distances, scores], axis=-1).reshape(*tokens.shape[:2], 2)
        return PatchInspection(both_scores, class_mask)

    def to_dict(self) -> dict[str, Any]:
        """Return what model.json holds of the detector."""
        return {"normal_class": self.normal_class, "settings": asdict(self.settings)}

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays under their keys in a model file."""
        coresets = [self.coresets[key] for key in self.keys.tolist()]
        arrays = {
            "keys": self.keys,
            "coresets": np.stack([coreset.tokens for coreset in coresets]),
            "grid_shapes": np.array([coreset.grid_shape for coreset in coresets], np.int64),
            "bank_domains": self.bank_domains,
            "held_out_scores": self.held_out_scores,
            **self.signatures.to_arrays(),
        }
        return {key: np.asarray(array, order="C") for key, array in arrays.items()}

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        """Invert `to_dict` and `to_arrays`."""
        coresets = map(Coreset, arrays["coresets"], map(tuple, arrays["grid_shapes"].tolist()))
        return cls(
            saved["normal_class"],
            PatchSettings(**saved["settings"]),
            dict(zip(arrays["keys"].tolist(), coresets, strict=True)),
            arrays["keys"],
            arrays["bank_domains"],
            arrays["held_out_scores"],
            DefectSignatures.from_arrays(arrays),
        )
