from . import adaptation as adaptation
from . import charts as charts
from . import gains as gains
from . import idata as idata
from . import repeats as repeats
from . import variances as variances
