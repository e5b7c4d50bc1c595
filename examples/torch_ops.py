"""A PyTorch function, from which `tilewright contracts new` derives a contract."""

import torch


def bias_relu(x, bias):
    return torch.relu(x.float() + bias.float()).to(x.dtype)
