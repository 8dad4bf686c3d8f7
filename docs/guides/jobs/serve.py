"""A small server that remembers each answer."""

import torch


class Server:
    def __init__(self) -> None:
        self.model = torch.nn.Linear(4096, 4096, device="cuda")
        self.answers: list[torch.Tensor] = []

    @torch.no_grad()
    def handle(self, rows: int) -> None:
        self.answers.append(self.model(torch.ones(rows, 4096, device="cuda")))


server = Server()
for _ in range(20):
    server.handle(rows=512)
