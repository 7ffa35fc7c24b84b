"""Physical constants, with the values of the LISA Data Challenge."""

SPEED_OF_LIGHT = 299792458.0  # m/s
SOLAR_MASS = 4.92549095e-6  # s
GIGAPARSEC = 3.0856775807e25 / SPEED_OF_LIGHT  # s
AU = 149597870700.0 / SPEED_OF_LIGHT  # s
DAY = 86400.0  # s
YEAR = 31558149.7635456  # s, sidereal
HALF_YEAR = 2**20 * 15.0  # s, the data challenges' half year
# Onto the mean ecliptic and equinox of J2000 (IAU 2006, with the frame bias).
ICRS_TO_ECLIPTIC = (
    (1.0, -7.078368961e-8, 8.056213978e-8),
    (3.289700408e-8, 0.917482129915, 0.397776999444),
    (-1.020704473e-7, -0.397776999444, 0.917482129915),
)
