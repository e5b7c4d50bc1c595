"""A problem in KernelBench's form, written for this test."""

import torch

rows, width = 16, 96


class Model(torch.nn.Module):
    def forward(self, x):
        return x.relu()


def get_inputs():
    return [torch.rand(rows, width)]


def get_init_inputs():
    return []
