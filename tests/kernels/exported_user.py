"""A user's program, in a process without Tilewright: runs exported files in one compiled module.

It reads `calls.pt` from the folder that it is given, and writes what came out to `results.pt`.
"""

import importlib
import sys
from pathlib import Path

sys.modules["tilewright"] = None

import tilelang  # noqa: E402
import torch  # noqa: E402


class Model(torch.nn.Module):
    def __init__(self, names):
        super().__init__()
        self.functions = {name: getattr(importlib.import_module(f"shipped_{name}"), name) for name in names}

    def forward(self, calls):
        results = {}
        for name, function in self.functions.items():
            outputs = function(*calls[name])
            # An operator with no outputs changes its last two inputs. Negating gives the compiler work of its own.
            outputs = calls[name][-2:] if outputs is None else outputs if isinstance(outputs, tuple) else [outputs]
            results[name] = [-each for each in outputs]
        return results


def on_device(step, device):
    calls = {name: [each.to(device, copy=True) for each in inputs] for name, inputs in step["inputs"].items()}
    for name in step["upstream"]:
        calls[name] = [each.requires_grad_() for each in calls[name]]
    return calls


def replayed(model, step, device):
    """Captured on floats that are zero, and replayed on the real ones."""
    real = {name: [each.to(device) for each in inputs] for name, inputs in step["inputs"].items()}
    static = {name: [torch.zeros_like(x) if x.is_floating_point() else x for x in real[name]] for name in real}
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = model(static)
    for name in real:
        for place, value in zip(static[name], real[name], strict=True):
            place.copy_(value)
    graph.replay()
    return {name: [-each.cpu() for each in outputs] for name, outputs in results.items()}


def main(folder, device):
    sys.path.insert(0, str(folder))
    steps, found = torch.load(folder / "calls.pt"), []
    model = Model(list(steps[0]["inputs"]))
    compiled = torch.compile(model, fullgraph=True)
    for step in steps:
        calls = on_device(step, device)
        for name, inputs in calls.items():
            for tensor, axes in zip(inputs, step["dynamic"][name], strict=True):
                torch._dynamo.mark_dynamic(tensor, axes)
        results = compiled(calls)
        if upstream := step["upstream"]:
            torch.autograd.backward([results[name][0] for name in upstream], [-x.to(device) for x in upstream.values()])
        outputs = {name: [-each.detach().cpu() for each in results[name]] for name in results}
        found.append(
            {"outputs": outputs, "gradients": {name: [x.grad.cpu() for x in calls[name]] for name in upstream}}
        )
        # From here on, any compilation fails.
        tilelang.compile, torch._dynamo.config.error_on_recompile = None, True
    torch.save(
        {"steps": found, "replayed": replayed(model, steps[-1], device) if device == "cuda" else None},
        folder / "results.pt",
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
