"""Every loss function rejects input that would silently give an incorrect value."""

import re
from pathlib import Path

import pytest
import torch
from torch import nn

from dgkit import neural
from dgkit.errors import InputError

GENERATOR = torch.Generator().manual_seed(0)
# Equal sizes let a wrong shape broadcast.
A, B, C = torch.randn(3, 4, 4, generator=GENERATOR)
TENSOR_3D, OTHER_TENSOR_3D = torch.randn(2, 2, 4, 4, generator=GENERATOR)
ROUTING, RISKS = A[:, :2].softmax(dim=1), A[0].abs()
Y, DOMAINS = torch.tensor([0, 1, 0, 1]), torch.tensor([0, 0, 1, 1])
ARGUMENTS = {
    "coral_penalty": [TENSOR_3D],
    "irm_penalty": [TENSOR_3D, Y.expand(2, 4)],
    "vrex_penalty": [RISKS],
    "group_dro_step": [RISKS, B[0], 0.1],
    "adversarial_loss": [nn.Identity(), A, DOMAINS, 1.0],
    "lam_penalty": [A, B, C, Y],
    "kl_penalty": [A, B],
    "js_penalty": [A, B],
    "logit_penalty": [A, B],
    "target_logit_penalty": [A, B, Y],
    "feature_penalty": [A, B],
    "subset_alignment": [TENSOR_3D, ROUTING, Y, DOMAINS],
    "routing_entropy": [ROUTING],
    "load_imbalance": [ROUTING],
    "expert_overlap": [TENSOR_3D],
    "domain_information": [ROUTING, DOMAINS],
    "spectral_loss": [TENSOR_3D, Y, OTHER_TENSOR_3D],
    "spectral_terms": [TENSOR_3D, Y, OTHER_TENSOR_3D],
    "exposure_penalty": [A],
    "energy_margin_penalty": [A, B],
    "quantile_risk": [RISKS, 0.75],
}


def find_arguments(predicate):
    return [
        (name, index)
        for name, arguments in ARGUMENTS.items()
        for index, value in enumerate(arguments)
        if isinstance(value, torch.Tensor) and predicate(value)
    ]


def assert_rejected(name, index, value, message=None):
    arguments = list(ARGUMENTS[name])
    getattr(neural, name)(*arguments)
    arguments[index] = value
    with pytest.raises(InputError, match=message):
        getattr(neural, name)(*arguments)


def test_every_documented_loss_is_covered():
    page = (Path(__file__).parents[2] / "book" / "api" / "losses.md").read_text()
    assert set(re.findall(r"dgkit\.neural\.(\w+)", page)) == {
        *ARGUMENTS,
        "reverse_gradient",
    }


@pytest.mark.parametrize("name, index", find_arguments(lambda value: True))
def test_added_or_missing_axis_is_rejected(name, index):
    value = ARGUMENTS[name][index]
    for reshaped in (value[..., None], value[None], value[0]):
        assert_rejected(name, index, reshaped, "shape")


@pytest.mark.parametrize(
    "name, index", find_arguments(lambda value: value.dtype == torch.long)
)
def test_invalid_codes_are_rejected(name, index):
    codes = ARGUMENTS[name][index]
    for invalid in (codes - 1, codes - 100, codes + 0.5, codes[..., :1]):
        assert_rejected(name, index, invalid)
    if name.endswith("penalty") or name == "adversarial_loss":
        assert_rejected(name, index, codes + 3, "from 0 to 3")


@pytest.mark.parametrize("name, index", find_arguments(lambda value: value is ROUTING))
def test_routing_must_be_probabilities(name, index):
    for invalid in (ROUTING.log(), A[:, :2], ROUTING * 100, ROUTING / 2, 3 * ROUTING - 1):
        assert_rejected(name, index, invalid, "probabilities")


def test_other_invalid_arguments_are_rejected():
    assert_rejected("kl_penalty", 1, B[:1])
    assert_rejected("lam_penalty", 2, C[:, :1])
    assert_rejected("energy_margin_penalty", 1, B[:, :1])
    assert_rejected("group_dro_step", 1, B[0, :1])
    assert_rejected("quantile_risk", 1, 75)
    assert_rejected("adversarial_loss", 3, RISKS)
    for domains in ([], [A, B[:, :1]], [A, B[:0]], [A[0], B[0]]):
        assert_rejected("coral_penalty", 0, domains)


def test_valid_variants_are_accepted():
    expected = (TENSOR_3D - OTHER_TENSOR_3D).square().sum() / 2
    torch.testing.assert_close(
        neural.feature_penalty(TENSOR_3D, partner=OTHER_TENSOR_3D), expected
    )
    assert neural.irm_penalty(A, Y) == neural.irm_penalty(A[None], Y[None])
    assert neural.lam_penalty(A[:0], B[:0], C, Y[:0]) == 0
    logits = torch.randn(1000, 6, generator=GENERATOR).bfloat16()
    assert neural.routing_entropy(logits.softmax(dim=1)) > 0
