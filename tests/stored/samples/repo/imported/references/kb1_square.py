import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return x * x


def get_inputs():
    return [torch.randn(64)]


def get_init_inputs():
    return []


import torch

with torch.device("meta"):
    _model = Model(*get_init_inputs())
# In training mode, in which KernelBench runs a model, running statistics do not reach the result.
torch.func.replace_all_batch_norm_modules_(_model)


def reference(x):
    """KernelBench's 1 Square."""
    return torch.func.functional_call(_model, {}, (x,))


IMPORTED_FROM = {'format': 1,
 'problem': '1_Square',
 'declared': [['x[M]'], {'constraints': [], 'workloads': ['M=64']}],
 'kind': 'kernelbench',
 'sizes': {'M': 64},
 'arguments': ['x'],
 'scalars': [],
 'state': [],
 'scalar_results': [False]}
