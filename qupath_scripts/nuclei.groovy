// Adds every nucleus as a classified detection.
//   QuPath script -i SLIDE nuclei.groovy --args server=HOST:PORT
// Its own arguments:
//   without    classes that do not become detections, as in Stromal;Unknown
//   tidy       true draws an overlay and adds no objects, as the window does
// docs/qupath-scripting.md lists the shared arguments. For Run > Run for project, give them all here.
def arguments = ['scope=']

def library = new GroovyClassLoader(getClass().classLoader)
library.addClasspath(new File(getProperty('qupath.script.file')).parent)
library.loadClass('slidequery.app.Headless').run('nuclei', this, arguments)
