"""The built-in components, which register through an entry point like any plugin's."""

from lrl.learners.mmw import MMW
from lrl.learners.mmw_paper import PaperMMW
from lrl.learners.ofw import OFW
from lrl.learners.ofw_paper import PaperOFW
from lrl.learners.ogd import OGD
from lrl.losses.binomial import Binomial
from lrl.losses.hinge import Hinge
from lrl.losses.logistic import Logistic
from lrl.losses.ordinal import Ordinal
from lrl.losses.poisson import Poisson
from lrl.losses.squared import Squared
from lrl.oracles.dense import Dense
from lrl.oracles.lanczos import Lanczos
from lrl.registry.hooks import hookimpl
from lrl.solvers.cvxpy import CVXPY
from lrl.solvers.newton import Newton
from lrl.solvers.sdca import SDCA


@hookimpl
def lrl_losses() -> dict[str, type]:
    return {
        "binomial": Binomial,
        "hinge": Hinge,
        "logistic": Logistic,
        "ordinal": Ordinal,
        "poisson": Poisson,
        "squared": Squared,
    }


@hookimpl
def lrl_solvers() -> dict[str, type]:
    return {"sdca": SDCA, "cvxpy": CVXPY, "newton": Newton}


@hookimpl
def lrl_learners() -> dict[str, type]:
    return {"ofw": OFW, "mmw": MMW, "ogd": OGD, "ofw-paper": PaperOFW, "mmw-paper": PaperMMW}


@hookimpl
def lrl_oracles() -> dict[str, type]:
    return {"dense": Dense, "lanczos": Lanczos}
