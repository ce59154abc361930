import errno
import json
import math
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import distributions

from tdcfm import storage
from tdcfm.storage import archive, fingerprint, read, write, write_atomically


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file.safetensors"


def test_plain_values_come_back_with_their_types(path):
    tree = {"a": [1, 0.1, None, True, "é\n"], 3: (math.inf, -math.inf, 2**70), "tuple": {}}
    write(path, tree | {"dtype": torch.bfloat16, "nan": math.nan}, "test")
    back = read(path, "test")
    assert math.isnan(back.pop("nan"))
    assert repr(back) == repr(tree | {"dtype": torch.bfloat16})


def test_tensors_come_back_in_their_dtype_and_layout(path):
    block = torch.arange(24.0, dtype=torch.float64).reshape(2, 3, 4)
    tensors = [
        block,
        block[1],
        block.permute(2, 0, 1),
        block[0, 0, ::4],
        block.bfloat16(),
        block > 5,
        torch.tensor(2),
        torch.empty(0, 3),
        torch.ones(3).expand(2, 3),
    ]
    write(path, [*tensors, np.arange(6).reshape(2, 3)[::-1]], "test")
    *back, array = read(path, "test")
    for before, after in zip(tensors, back, strict=True):
        assert after.dtype == before.dtype and torch.equal(after, before)
    assert back[2].stride() == tensors[2].stride()
    assert array.tolist() == [[3, 4, 5], [0, 1, 2]]


def test_an_optimiser_carries_on_from_its_saved_state(path):
    def step(weight, optimiser):
        weight.grad = weight.detach() ** 3
        optimiser.step()

    weight = torch.nn.Parameter(torch.tensor([1.0, -2.0]))
    optimiser = torch.optim.Adam([weight], lr=0.1)
    step(weight, optimiser)
    write(path, (weight, optimiser.state_dict()), "checkpoint")
    copy, state = read(path, "checkpoint")
    resumed = torch.optim.Adam([copy.requires_grad_()])
    resumed.load_state_dict(state)
    step(weight, optimiser)
    step(copy, resumed)
    assert torch.equal(copy, weight)


@pytest.mark.parametrize(
    "law",
    [
        distributions.MultivariateNormal(torch.ones(2), torch.tensor([[2.0, 0.3], [0.3, 1.0]])),
        distributions.Independent(distributions.Uniform(torch.zeros(2), torch.ones(2)), 1),
        distributions.MixtureSameFamily(
            distributions.Categorical(logits=torch.tensor([0.0, 1.0, 2.0])),
            distributions.Independent(distributions.StudentT(5.0, torch.eye(3), 1.0), 1),
        ),
    ],
)
def test_torch_distributions_draw_the_same_points(path, law):
    write(path, law, "test")
    draws = []
    for one in (law, read(path, "test")):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            draws.append(one.sample((50,)))
    assert torch.equal(*draws)


def test_code_is_refused_by_place_unless_it_is_given(path):
    with pytest.raises(ValueError, match=r"test\['costs'\]\[1\] cannot be saved: sin is code"):
        write(path, {"costs": [1, math.sin]}, "test")
    assert not path.exists()
    write(path, [math.sin], "test", given={"cost": math.sin})
    assert read(path, "test", given={"cost": math.cos}) == [math.cos]
    with pytest.raises(ValueError, match="needs the user code cost"):
        read(path, "test")


@pytest.mark.parametrize("name", ["os.system", "torch.load", "builtins.eval", "torch.Tensor"])
def test_only_catalogued_classes_are_built(path, name):
    parts = [{"class": name, "arguments": {}}]
    contents = {"version": 1, "kind": "test", "tree": {"part": 0}, "parts": parts}
    contents["sha256"] = archive._checksum(contents, {})
    save_file({}, path, {"tdcfm": json.dumps(contents)})
    with pytest.raises(ValueError, match="does not know"):
        read(path, "test")


def test_every_cut_and_every_changed_byte_is_noticed(path):
    write(path, {"weights": torch.arange(4.0), "steps": 17}, "test")
    whole = path.read_bytes()
    padding = range(whole.rindex(b"}") + 1, len(whole) - 16)
    for at in set(range(len(whole))) - set(padding):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"corrupt|has format version"):
                read(path, "test")


def test_newer_foreign_and_other_files_are_named_as_such(path, monkeypatch):
    write(path, 1, "checkpoint")
    with pytest.raises(ValueError, match="is a tdcfm checkpoint, not a solution"):
        read(path, "solution")
    with monkeypatch.context() as patch:
        patch.setattr(archive, "VERSION", storage.VERSION + 1)
        write(path, 1, "test")
    with pytest.raises(ValueError, match="upgrade tdcfm"):
        read(path, "test")
    save_file({"weights": torch.ones(1)}, path)
    with pytest.raises(ValueError, match="not a tdcfm file"):
        read(path, "test")


def test_a_full_disk_leaves_the_old_file_and_no_litter(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write_atomically(path, b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=f"No space left.*{path.name}'"):
        write_atomically(path, b"new")
    assert path.read_bytes() == b"old"
    assert list(path.parent.iterdir()) == [path]


def test_a_kill_while_writing_leaves_the_old_file(path):
    write_atomically(path, b"old")
    script = (
        "import os, runpy, sys\n"
        "os.fsync = lambda descriptor: os._exit(9)\n"
        "runpy.run_path(sys.argv[1])['write_atomically'](sys.argv[2], b'new')"
    )
    child = subprocess.run([sys.executable, "-c", script, storage.atomic.__file__, path])
    assert child.returncode == 9
    assert path.read_bytes() == b"old"


def scaled_by(factor):
    return lambda x: factor * x


@dataclass
class Wind:
    speed: float

    @cached_property
    def force(self):
        return self.speed**2

    def __call__(self, x):
        return x + self.force


class Gust(Wind):
    def __call__(self, x):
        return x - self.force


def test_fingerprints_tell_values_and_code_apart():
    def trees():
        return [
            *(1, 1.5, "1", None, [1], [[1]], [[], 1], {"a": 1}, {"b": 1}),
            *(torch.ones(2), torch.ones(2, 1), torch.ones(2).double(), torch.zeros(2)),
            *(scaled_by(2), scaled_by(3), scaled_by(torch.ones(2)), lambda x: x, lambda x: -x),
            *(partial(max, 1), partial(max, 2), math.sin, math.cos, torch.sin, torch.cos),
            *(Wind(1), Wind(2), Gust(1), Wind(3).__call__, Wind(4).__call__, Wind, Gust),
            *(distributions.Normal(0.0, 1.0), distributions.Normal(0.0, 2.0)),
        ]

    prints = [fingerprint(tree) for tree in trees()]
    assert len(set(prints)) == len(prints)
    assert prints == [fingerprint(tree) for tree in trees()]


def test_fingerprints_ignore_caches_and_survive_cycles():
    wind = Wind(2.0)
    before = fingerprint(wind)
    wind(0.0)
    assert fingerprint(wind) == before

    def countdown(n):
        return countdown(n - 1) if n else 0

    assert fingerprint(countdown) != before
