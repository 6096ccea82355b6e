"""The same recipe in plain PyTorch, in one process."""

import math
from itertools import count, islice

import torch
from torch import nn
from torch.utils.data import BatchSampler, DistributedSampler

from workers import cifar


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 6, 5)
        self.conv2 = nn.Conv2d(6, 16, 5)
        self.fc1 = nn.Linear(400, 120)
        self.fc2 = nn.Linear(120, 84)
        self.fc3 = nn.Linear(84, 10)

    def features(self, x):
        for conv in (self.conv1, self.conv2):
            x = torch.max_pool2d(conv(x).relu(), 2)
        return self.fc2(self.fc1(x.flatten(1)).relu()).relu()

    def forward(self, x):
        return self.fc3(self.features(x))

    def loss(self, images, labels):
        return nn.functional.cross_entropy(self(images), labels)


class Experts(nn.Module):
    """Top-1 with room for every token: all experts see all tokens, and one output is kept."""

    def __init__(self, count):
        super().__init__()
        self.gate = nn.Parameter(torch.empty(count, 84))
        self.experts = nn.ModuleList(nn.Linear(84, 84) for _ in range(count))

    def forward(self, x):
        shares = (x @ self.gate.T).softmax(1)
        chosen = nn.functional.one_hot(shares.argmax(1), len(self.experts)).float()
        self.balance = len(self.experts) * shares.mean(0) @ chosen.mean(0)
        outputs = torch.stack([expert(x) for expert in self.experts], 1)
        return ((shares * chosen)[..., None] * outputs).sum(1)


class ExpertNet(Net):
    """With residual layers of 2 and 4 experts, whose balance each of `ranks` judges alone."""

    def __init__(self, weights, ranks, balance_weight):
        super().__init__()
        self.ranks, self.balance_weight = ranks, balance_weight
        self.fc3, self.fc4 = nn.Linear(84, 84), nn.Linear(84, 10)
        self.moe1, self.mix1 = Experts(2), nn.Linear(84, 2)
        self.moe2, self.mix2 = Experts(4), nn.Linear(84, 2)
        load(self, weights)

    def forward(self, x):
        x = self.features(x)
        for experts, mix in ((self.moe1, self.mix1), (self.moe2, self.mix2)):
            shares = mix(x).softmax(1)
            x = shares[:, :1] * experts(x) + shares[:, 1:] * self.fc3(x)
        return self.fc4(x)

    def loss(self, images, labels):
        total = 0
        for rank in range(self.ranks):
            total += super().loss(images[rank :: self.ranks], labels[rank :: self.ranks])
            total += self.balance_weight * (self.moe1.balance + self.moe2.balance)
        return total / self.ranks


def load(net, weights):
    net.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})


def split(records):
    records = torch.from_numpy(records)
    return records[:, 1:].reshape(-1, 3, 32, 32) / 127.5 - 1, records[:, 0].long()


def endless_batches(size, batch_size, seed):
    sampler = DistributedSampler(range(size), num_replicas=1, rank=0, seed=seed)
    for epoch in count():
        sampler.set_epoch(epoch)
        yield from BatchSampler(sampler, batch_size, drop_last=False)


class Run:
    """Trains, keeping the first and last weights and each step's loss and gradient norm."""

    def __init__(self, folder, steps, batch_size, seed, net=None):
        torch.set_num_threads(1)
        torch.manual_seed(seed)
        self.net = net or Net()
        self.start = self.weights()
        self.losses, self.norms = [], []

        records = cifar.read_records(folder, cifar.TRAIN_FILES)
        optimizer = torch.optim.AdamW(
            self.net.parameters(), betas=(0.8, 0.999), eps=1e-8, weight_decay=3e-7
        )
        batches = islice(endless_batches(len(records), batch_size, seed), steps)
        for update, batch in enumerate(batches, start=1):
            images, labels = split(records[batch])
            optimizer.zero_grad()
            loss = self.net.loss(images, labels)
            loss.backward()
            self.losses.append(loss.item())
            self.norms.append(nn.utils.clip_grad_norm_(self.net.parameters(), 1.0).item())
            optimizer.param_groups[0]["lr"] = 1e-3 * min(1, math.log(max(0, update - 2) + 1, 1000))
            optimizer.step()
        self.end = self.weights()

    def weights(self):
        return {name: value.numpy().copy() for name, value in self.net.state_dict().items()}


def correct_by_class(weights, folder, net=None):
    net = net or Net()
    load(net, weights)
    images, labels = split(cifar.read_records(folder, [cifar.TEST_FILE]))
    with torch.no_grad():
        hits = torch.cat([net(part).argmax(1) for part in images.split(500)]) == labels
    return torch.bincount(labels[hits], minlength=10).tolist(), torch.bincount(labels).tolist()
