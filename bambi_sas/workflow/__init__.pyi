from . import calibration as calibration
from . import coefficients as coefficients
from . import crossval as crossval
from . import display as display
from . import effects as effects
from . import evaluation as evaluation
from . import following as following
