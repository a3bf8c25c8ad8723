"""Write api.md from the docstrings."""

import inspect
import re
from pathlib import Path

import croupier
import croupier.hf
import croupier.nn

PAGE = Path(__file__).with_name("api.md")
SECTIONS = {
    "Loading": "Loader scan_parquet from_chunks BatchSampler ShuffleBuffer Ragged",
    "Splits and mixtures": "split_rows kfolds leave_p_out time_folds grouped concat mix oversample undersample sample",
    "Other views": "subset shuffled filtered mapped batched windows",
    "Sequences and batches": "packed pad_sequences collate unbatch",
    "Orders": "permutation Permutation take shuffle shuffle_files set_num_threads get_num_threads",
    "Kernels": "unique max_pool2d max_pool2d_backward avg_pool2d avg_pool2d_backward nn.MaxPool2d nn.AvgPool2d",
    "Hugging Face": "hf.prepare hf.Trainer",
}
MEMBERS = {
    "Loader": "batch_size seed epoch skipped sampler set_epoch repeat peek state_dict load_state_dict",
    "scan_parquet": "files schema head read",
    "BatchSampler": "epoch set_epoch",
    "ShuffleBuffer": "size can_add can_retrieve add_many add_rows retrieve finish state_dict load_state_dict",
    "Permutation": "seed inverse",
}
INHERITING = ("nn.MaxPool2d", "nn.AvgPool2d", "hf.Trainer")


def public(name):
    found = croupier
    for part in name.split("."):
        found = getattr(found, part)
    return found


def call(name, function):
    parameters = [own.replace(annotation=own.empty) for own in inspect.signature(function).parameters.values()]
    return f"{name}{inspect.Signature([own for own in parameters if own.name != 'self'])}"


def described(function):
    """Return a docstring's prose, and what it says of its arguments, by their names."""
    prose, _, arguments = inspect.getdoc(function).partition("\n\nArgs:\n")
    entries = re.findall(r"(?ms)^    (\w[\w, ]*): (.*?)(?=^    \w|\Z)", arguments)
    return prose, {names: " ".join(text.split()) for names, text in entries}


def entry(name):
    prose, arguments = described(found := public(name))
    parts = [f"### `{name}`", *([] if name in INHERITING else [f"`{call(name, found)}`"]), prose]
    parts.append("\n".join(f"- `{names.replace(', ', '`, `')}`: {text}" for names, text in arguments.items()))
    owner = found if inspect.isclass(found) else inspect.signature(found).return_annotation
    for own in MEMBERS.get(name, "").split():
        member = inspect.getattr_static(owner, own)
        parts.append(
            f"**`.{call(own, member) if callable(member) else own}`** {' '.join(inspect.getdoc(member).split())}"
        )
    return "\n\n".join(filter(None, parts))


def page():
    parts = ["# Reference", "Every name is in `croupier`. `make docs` writes this page from the docstrings."]
    for title, names in SECTIONS.items():
        parts += [f"## {title}", *map(entry, names.split())]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
