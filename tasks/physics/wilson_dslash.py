import torch
import torch.nn as nn

size_x, size_y, size_z, size_t = 24, 24, 24, 48

GAMMAS = (
    ((0, 0, 0, 1j), (0, 0, 1j, 0), (0, -1j, 0, 0), (-1j, 0, 0, 0)),
    ((0, 0, 0, -1), (0, 0, 1, 0), (0, 1, 0, 0), (-1, 0, 0, 0)),
    ((0, 0, 1j, 0), (0, 0, 0, -1j), (-1j, 0, 0, 0), (0, 1j, 0, 0)),
    ((0, 0, 1, 0), (0, 0, 0, 1), (1, 0, 0, 0), (0, 1, 0, 0)),
)


class Model(nn.Module):
    """The hopping term of the Wilson-Dirac operator of lattice QCD, on a periodic lattice of four dimensions.

    `spinor` has a complex value for each site, spin and colour. `links` has a colour matrix U for each direction mu
    and site, which need not be unitary. The last axis of each holds real and imaginary parts. Site x gets the sum
    over mu of (1 - gamma_mu) U_mu(x) spinor(x + mu) + (1 + gamma_mu) U_mu(x - mu)^H spinor(x - mu).
    """

    def __init__(self):
        super().__init__()
        gammas, eye = torch.tensor(GAMMAS), torch.eye(4)
        self.register_buffer("projectors", torch.view_as_real(torch.stack((eye - gammas, eye + gammas))))

    def forward(self, spinor, links):
        psi, links, (minus, plus) = map(torch.view_as_complex, (spinor, links, self.projectors))
        result = torch.zeros_like(psi)
        for mu in range(4):
            link = links[mu].unsqueeze(-3)
            ahead = (link * psi.roll(-1, mu).unsqueeze(-2)).sum(-1)
            behind = (link.conj() * psi.unsqueeze(-1)).sum(-2).roll(1, mu)
            result += torch.einsum("rs,...sc->...rc", minus[mu], ahead)
            result += torch.einsum("rs,...sc->...rc", plus[mu], behind)
        return torch.view_as_real(result)


def get_inputs():
    lattice = (size_x, size_y, size_z, size_t)
    return [torch.randn(*lattice, 4, 3, 2), 0.4 * torch.randn(4, *lattice, 3, 3, 2)]


def get_init_inputs():
    return []
